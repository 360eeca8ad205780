-- Checks the fence, and prunes ARGV[4] entries.
local refusal = fence()
if refusal then return refusal end
if ARGV[4] ~= '0' then prune(ARGV[4]) end
return {}
