-- Checks the fence, and prunes ARGV[4] entries. Returns the generations that have lost a key among those entries.
local refusal = fence()
if refusal then return refusal end
if ARGV[4] == '0' then return {} end
local seen, generations = {}, {}
prune(ARGV[4], function(key, record)
  local generation = record:sub(7, 14)
  if not seen[generation] and isAbsent(key) then
    seen[generation], generations[#generations + 1] = true, generation
  end
end)
return generations
