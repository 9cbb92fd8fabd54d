<?php
// One request of a site whose sessions live in Redis.
// Usage: php session.php PORT SESSION_ID visit|look|leave

[, $port, $id, $action] = $argv;

ini_set('session.save_handler', 'redis');
ini_set('session.save_path', "tcp://127.0.0.1:$port");
ini_set('session.gc_maxlifetime', '1000');
ini_set('redis.session.locking_enabled', '1');
ini_set('redis.session.lock_retries', '-1');
set_error_handler(fn ($level, $message) => throw new ErrorException($message));

session_id($id);
session_start();
if ($action === 'visit') {
    $_SESSION['visits'] = ($_SESSION['visits'] ?? 0) + 1;
}
$visits = $_SESSION['visits'] ?? 0;
$action === 'leave' ? session_destroy() : session_write_close();
echo $visits;
