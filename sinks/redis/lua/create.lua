local id, number, name = unpack(ARGV, 4, 6)
local field = 'driftless:owner:' .. id
local refusal, owner = fence(field)
if refusal then return refusal end
admit(field, owner, number, name)
count()
return {}
