# Usage: ruby ruby-redis.rb PORT
# Expects "seed:0" to "seed:99" to hold their numbers.

require "redis"

def check(expected, actual)
  raise "expected #{expected.inspect}, got #{actual.inspect}" unless expected == actual
end

redis, other = Array.new(2) { Redis.new(host: "127.0.0.1", port: Integer(ARGV[0]), id: "ruby") }

check %w[1 2] << nil, redis.mget("seed:1", "seed:2", "absent")
check 100, redis.scan_each(match: "seed:*", count: 500).to_a.uniq.size
check [true, false], Array.new(2) { redis.set("fresh", "v", ex: 1000, nx: true) }
check [4, "4"], redis.pipelined { |batch| batch.incr("seed:3"); batch.get("seed:3") }
check [5, 2], redis.multi { |batch| batch.incr("seed:4"); batch.append("seed:4", "0") }
check "5", redis.eval("return redis.call('GET', KEYS[1])", keys: ["seed:5"])

aborted = redis.watch("seed:6") do
  other.incr("seed:6")
  redis.multi { |batch| batch.set("seed:6", "lost") }
end
check [nil, "7"], [aborted, redis.get("seed:6")]

popped = Thread.new { other.blpop("jobs", timeout: 0) }
redis.rpush("jobs", "first")
check %w[jobs first], popped.value

other.subscribe("news") do |on|
  on.subscribe { redis.publish("news", "hello") }
  on.message do |_, message|
    puts message
    other.unsubscribe
  end
end
