#include "backend/script.h"

#include "resp/reply.h"
#include "resp/write.h"

static const struct script *first;

const struct script *script_first(void)
{
    return first;
}

void script_init(struct script *script, const char *flags, const char *source)
{
    *script = (struct script){.takes_keys_as_args = true, .next = first};
    first = script;
    buf_printf(&script->body, "#!lua%s%s%s", *flags ? " flags=" : "", flags, source);
    digest_sha1_hex(buf_slice(&script->body), script->sha);
}

void script_init_verbatim(struct script *script, struct slice body)
{
    *script = (struct script){0};
    buf_add(&script->body, body);
    digest_sha1_hex(body, script->sha);
}

void script_deinit(struct script *script)
{
    buf_deinit(&script->body);
}

void script_begin(struct buf *out, const struct script *script, size_t keys, size_t args)
{
    resp_add_array(out, 3 + keys + args + 1);
    resp_add_bulk(out, SLICE("EVALSHA"));
    resp_add_bulk(out, (struct slice){script->sha, SHA1_HEX});
    resp_add_bulk_int(out, (int64_t)keys);
}

void script_end(struct buf *out, size_t keys)
{
    resp_add_bulk_int(out, (int64_t)keys);
}

void script_rewrite(struct buf *out, const struct script *script, struct slice request,
                    bool with_body, bool one_key)
{
    resp_add_array(out, (size_t)resp_next(&request).number);
    struct slice name = resp_next(&request).text, sha = resp_next(&request).text;
    struct slice keys = resp_next(&request).text;
    if (with_body)
        name = slice_is(name, "evalsha_ro") ? SLICE("EVAL_RO") : SLICE("EVAL");
    resp_add_bulk(out, name);
    resp_add_bulk(out, with_body ? buf_slice(&script->body) : sha);
    resp_add_bulk(out, one_key ? SLICE("1") : keys);
    buf_add(out, request);
}
