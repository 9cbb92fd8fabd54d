-- The value that a body stands for. codec.c is the encoder, and the other decoder.
local function decode(body)
    local tag = byte(body)
    if not tag or tag < 0x80 or tag > 0xBF then
        return body
    elseif tag == 0x80 then
        return sub(body, 2)
    elseif tag >= 0x90 and tag <= 0x9F then
        return string.format('%d', (tag - 0x90) * 2 ^ 32 + struct.unpack('>I4', body, 2))
    elseif tag > 0x86 then
        error('keyfold: a packed value is damaged; run keyfold verify')
    end
    local digit = (tag == 0x83 or tag == 0x84 or tag == 0x86) and '%02X' or '%02x'
    local hex = string.format(string.rep(digit, #body - 1), byte(body, 2, -1))
    if tag >= 0x85 then
        return table.concat({string.match(hex, '^(........)(....)(....)(....)(.*)$')}, '-')
    end
    return (tag == 0x82 or tag == 0x84) and sub(hex, 2) or hex
end
