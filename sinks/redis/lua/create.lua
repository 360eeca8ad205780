local id, number, name, kind = unpack(ARGV, 4, 7)
local field = 'driftless:owner:' .. id
local refusal, owner = fence(field)
refusal = refusal or kind == JSON and withoutJSON(ledger)
if refusal then return refusal end
admit(field, owner, number, name)
count()
return {}
