#include "pack/inspection.h"

#include "resp/write.h"

void inspection_init(struct inspection *inspection, struct verification *verification)
{
    struct backend *backend = verification->watch->backend;
    *inspection =
        (struct inspection){verification, .catalog = catalog_clone(verification->watch->current)};
    inspection->layouts = mem_new(inspection->catalog->rules.count * sizeof(struct layout *));
    for (size_t i = 0; i < inspection->catalog->rules.count; i++)
        inspection->layouts[i] = layout_new();
    batch_init(&inspection->looks, backend, backend->control);
    batch_init(&inspection->second_look, backend, backend->control);
}

void inspection_deinit(struct inspection *inspection)
{
    for (size_t i = 0; i < inspection->catalog->rules.count; i++)
        layout_free(inspection->layouts[i]);
    free(inspection->layouts);
    catalog_free(inspection->catalog);
    VEC_FREE(inspection->subjects);
    batch_deinit(&inspection->looks);
    batch_deinit(&inspection->second_look);
    buf_deinit(&inspection->key);
    buf_deinit(&inspection->field);
    buf_deinit(&inspection->value);
}

void inspection_begin(struct inspection *inspection, struct lane *lane)
{
    batch_rebind(&inspection->looks, lane, 0);
    batch_rebind(&inspection->second_look, lane, 0);
}

static void report(struct inspection *inspection, const char *kind, struct slice key,
                   const char *detail, bool repaired)
{
    inspection->verification->report(inspection->verification,
                                     (struct problem){kind, key, detail, repaired});
}

static struct layout *layout_of(const struct inspection *inspection, const struct rule *rule)
{
    return inspection->layouts[rule - inspection->catalog->rules.items];
}

/* One command, outside the batch. The reply lasts until the next. */
static struct slice ask(struct inspection *inspection, int slot, const char *words, ...)
{
    va_list args;
    va_start(args, words);
    batch_clear(&inspection->second_look);
    resp_add_vcommand(&batch_add(&inspection->second_look, slot, CALL_REPEATABLE)->request, words,
                      args);
    va_end(args);
    batch_run(&inspection->second_look);
    return batch_reply(&inspection->second_look, 0);
}

static struct header read_header(struct inspection *inspection, const struct rule *rule,
                                 struct bucket bucket)
{
    struct own_key name = bucket_key(rule, bucket);
    return header_open(
        resp_peek(ask(inspection, bucket.slot, "HGET %b %s", OWN_KEY_SLICE(name), "")));
}

/* Has lua/mend.lua look again and, if asked to, repair. Returns whether the fault was there. */
static bool mend(struct inspection *inspection, const struct subject *subject, const char *repair,
                 struct slice argument)
{
    bool acting = inspection->verification->repair, native = subject->kind == SUBJECT_NATIVE_KEY;
    batch_clear(&inspection->second_look);
    struct buf *out =
        &batch_add_script(&inspection->second_look, subject->bucket.slot, CALL_REPEATABLE,
                          acting ? &pack_scripts.mend : &pack_scripts.mend_look, native ? 3 : 2,
                          acting ? 2 : 3)
             ->request;
    bucket_add_key(out, subject->rule, subject->bucket);
    bucket_add_due_key(out, subject->rule, subject->bucket.slot);
    if (native)
        resp_add_bulk(out, subject->name);
    resp_add_text(out, repair);
    resp_add_bulk(out, argument);
    if (!acting)
        resp_add_text(out, "look");
    script_end(out, native ? 3 : 2);
    batch_run(&inspection->second_look);
    struct resp_item result = resp_peek(batch_reply(&inspection->second_look, 0));
    if (result.type == RESP_ERROR)
        report(inspection, "unchecked", subject->name, quote(result.text).text, false);
    return result.number == 1;
}

/* Buckets */

/* Its siblings show how often it has split. */
static void check_lost_header(struct inspection *inspection, const struct subject *subject)
{
    struct bucket sibling = subject->bucket;
    int depth = subject->bucket.depth;
    for (; depth < BUCKET_MAX_DEPTH; depth++) {
        sibling.index = subject->bucket.index | UINT32_C(1) << depth;
        struct own_key name = bucket_key(subject->rule, sibling);
        if (resp_peek(ask(inspection, sibling.slot, "EXISTS %b", OWN_KEY_SLICE(name))).number == 0)
            break;
    }
    char header[] = {(char)depth, 0, 'P'};
    bool repaired = inspection->verification->repair &&
                    mend(inspection, subject, "header", (struct slice){header, sizeof(header)});
    report(inspection, "bad_header", subject->name, "the bucket's header is missing or damaged",
           repaired);
}

static void check_relatives(struct inspection *inspection, const struct subject *subject, int depth)
{
    struct subject relative = *subject;
    int born_at = subject->bucket.depth;
    if (depth < born_at) {
        report(inspection, "bad_header", subject->name,
               "the bucket's depth is too low for its index", false);
        return;
    }
    if (born_at) {
        relative.bucket.index ^= UINT32_C(1) << (born_at - 1);
        struct header parent = read_header(inspection, subject->rule, relative.bucket);
        if (parent.state != HEADER_DAMAGED && parent.depth < born_at)
            report(inspection, "unreachable", subject->name,
                   "the bucket that this one split from is missing or does not know of it", false);
    }
    for (int at = born_at; at < depth; at++) {
        relative.bucket.index = subject->bucket.index | UINT32_C(1) << at;
        struct own_key name = bucket_key(subject->rule, relative.bucket);
        if (resp_peek(ask(inspection, relative.bucket.slot, "EXISTS %b", OWN_KEY_SLICE(name)))
                .number)
            continue;
        char header[] = {(char)(at + 1), 0, 'N'};
        bool repaired =
            inspection->verification->repair &&
            mend(inspection, &relative, "header", (struct slice){header, sizeof(header)});
        report(inspection, "lost_bucket", OWN_KEY_SLICE(name),
               "the bucket is gone, and its keys with it; a repair makes an empty one", repaired);
    }
}

/* What is wrong with an entry, or NULL. */
static const char *entry_fault(struct inspection *inspection, const struct subject *subject,
                               int depth, struct slice field, struct entry entry)
{
    const struct rule *rule = subject->rule;
    inspection->key.len = inspection->field.len = inspection->value.len = 0;
    if (!codec_field_to_key(rule->pattern, subject->bucket.slot, field, &inspection->key) ||
        !codec_key_to_field(rule->pattern, buf_slice(&inspection->key), CODEC_MAX_FIELD,
                            &inspection->field) ||
        !slice_equal(field, buf_slice(&inspection->field)))
        return "a field in the bucket stands for no key";
    if (entry.kind == ENTRY_DAMAGED ||
        (entry.kind == ENTRY_VALUE && !codec_decode(entry.body, &inspection->value)))
        return "a value in the bucket cannot be decoded";
    if (slot_of(buf_slice(&inspection->key)) != subject->bucket.slot ||
        (depth && bucket_hash(rule, field) % (UINT32_C(1) << depth) != subject->bucket.index))
        return "the bucket holds a key that belongs in another";
    return NULL;
}

static void check_bucket(struct inspection *inspection, const struct subject *subject)
{
    bool repair = inspection->verification->repair;
    struct slice reply = batch_reply(&inspection->looks, subject->step), field;
    struct contents contents = contents_open(reply);
    struct entry entry;
    if (resp_is_error(reply)) {
        report(inspection, "wrong_type", subject->name, "the bucket is not a hash", false);
        return;
    }
    if (contents.header.state == HEADER_MISSING)
        return;
    inspection->verification->buckets++;
    if (contents.header.state == HEADER_DAMAGED)
        check_lost_header(inspection, subject);
    else
        check_relatives(inspection, subject, contents.header.depth);

    int64_t earliest = INT64_MAX;
    size_t longest = 0;
    while (contents_next(&contents, &field, &entry)) {
        const char *fault = entry_fault(inspection, subject, contents.header.depth, field, entry);
        if (fault)
            report(inspection, "bad_entry", subject->name, fault, false);
        inspection->verification->entries += entry.kind == ENTRY_VALUE;
        longest =
            MAX_OF(longest,
                   MAX_OF(field.len, entry.body.len + (entry.deadline ? CODEC_DEADLINE_BYTES : 0)));
        if (entry.kind == ENTRY_VALUE && entry.deadline)
            earliest = MIN_OF(earliest, entry.deadline);
    }
    int64_t due =
        slice_int_or(resp_peek(batch_reply(&inspection->looks, subject->step + 2)).text, INT64_MAX);
    if (earliest < due && mend(inspection, subject, "due", SLICE("")))
        report(inspection, "not_due", subject->name,
               "a key in the bucket has a deadline that the due index lacks", repair);

    struct slice encoding = resp_peek(batch_reply(&inspection->looks, subject->step + 1)).text;
    if (slice_is(encoding, "hashtable")) {
        bool fits =
            longest <= conditions_entry_limit(inspection->conditions, subject->rule) &&
            contents.fields <= (size_t)conditions_room(inspection->conditions, subject->rule) + 1;
        report(inspection, "hashtable", subject->name,
               fits ? "the bucket has turned into a hashtable, and saves no memory"
                    : "the bucket has turned into a hashtable; raise the listpack limits again, "
                      "and repair",
               repair && fits && mend(inspection, subject, "compact", SLICE("")));
    }
}

/* Native keys */

static bool locate(struct inspection *inspection, struct subject *subject)
{
    inspection->field.len = 0;
    if (!codec_key_to_field(subject->rule->pattern, subject->name, (size_t)subject->rule->max_field,
                            &inspection->field))
        return false;
    subject->bucket = layout_locate(layout_of(inspection, subject->rule), subject->rule,
                                    slot_of(subject->name), buf_slice(&inspection->field));
    return true;
}

static void check_native(struct inspection *inspection, struct subject *subject)
{
    struct slice reply = batch_reply(&inspection->looks, subject->step);
    struct header header;
    for (int guesses = 0;; guesses++) {
        /* A bucket that is damaged has its own report. */
        if (resp_next(&reply).type != RESP_ARRAY || guesses > BUCKET_MOST_GUESSES)
            return;
        header = header_open(resp_next(&reply));
        if (header_confirms(header, subject->bucket))
            break;
        layout_learn(layout_of(inspection, subject->rule), subject->bucket, header);
        locate(inspection, subject);
        struct own_key name = bucket_key(subject->rule, subject->bucket);
        reply = ask(inspection, subject->bucket.slot, "HMGET %b %s %b", OWN_KEY_SLICE(name), "",
                    buf_slice(&inspection->field));
    }
    struct resp_item stored = resp_next(&reply);
    bool twice = stored.type == RESP_STRING && codec_open_entry(stored.text).kind == ENTRY_VALUE;
    struct subject again = *subject;
    if ((twice || header_settles_miss(header, subject->rule)) && locate(inspection, &again) &&
        mend(inspection, subject, "native", buf_slice(&inspection->field)))
        report(
            inspection, twice ? "both_places" : "unmarked_native", subject->name,
            twice
                ? "a direct client has written the key, which is also packed; the native value wins"
                : "a direct client has written the key, and proxies do not see it yet",
            inspection->verification->repair);
}

void inspection_add(struct inspection *inspection, enum subject_kind kind, const struct rule *rule,
                    struct slice name)
{
    struct batch *looks = &inspection->looks;
    struct subject subject = {kind, rule, name, .step = looks->count};
    int slot = slot_of(name);
    if (kind == SUBJECT_DUE_INDEX) {
        resp_add_command(&batch_add(looks, slot, CALL_REPEATABLE)->request, "ZCARD %b", name);
    } else if (kind == SUBJECT_BUCKET && bucket_from_key(rule, name, &subject.bucket)) {
        struct own_key due = due_key(rule, slot);
        resp_add_command(&batch_add(looks, slot, CALL_REPEATABLE)->request, "HGETALL %b", name);
        resp_add_command(&batch_add(looks, slot, CALL_REPEATABLE)->request, "OBJECT ENCODING %b",
                         name);
        resp_add_command(&batch_add(looks, slot, CALL_REPEATABLE)->request, "ZSCORE %b %i",
                         OWN_KEY_SLICE(due), (int64_t)subject.bucket.index);
    } else if (kind == SUBJECT_NATIVE_KEY && locate(inspection, &subject)) {
        struct own_key bucket = bucket_key(rule, subject.bucket);
        resp_add_command(&batch_add(looks, slot, CALL_REPEATABLE)->request, "HMGET %b %s %b",
                         OWN_KEY_SLICE(bucket), "", buf_slice(&inspection->field));
    } else {
        return;
    }
    VEC_PUSH(inspection->subjects, subject);
}

bool inspection_run(struct inspection *inspection, struct error *err)
{
    struct batch *looks = &inspection->looks;
    batch_run(looks);
    for (size_t i = 0; i < looks->count; i++)
        if (resp_is_error(batch_reply(looks, i)) &&
            !resp_is_error_code(batch_reply(looks, i), "WRONGTYPE"))
            return FAIL(err, "cannot verify: %s",
                        quote(resp_peek(batch_reply(looks, i)).text).text);
    VEC_FOREACH (subject, inspection->subjects) {
        if (subject->kind == SUBJECT_BUCKET)
            check_bucket(inspection, subject);
        else if (subject->kind == SUBJECT_NATIVE_KEY)
            check_native(inspection, subject);
        else if (resp_is_error(batch_reply(looks, subject->step)))
            report(inspection, "wrong_type", subject->name, "the due index is not a sorted set",
                   false);
    }
    inspection->subjects.count = 0;
    batch_clear(looks);
    return true;
}
