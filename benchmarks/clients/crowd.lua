-- No client can connect here, so tables stand in for the players.
local players, walked = {}, 0

for n = 1, tonumber(os.getenv("PLAYERS")) do
	local squad, meta = math.ceil(n / 8), ItemStack("x"):get_meta()
	meta:set_string("squadsense:squad", "s" .. squad)
	players[n] = {
		get_pos = function() return vector.new(50.1 * squad, 0, walked - 4 * (n % 8)) end,
		get_player_name = function() return "p" .. n end,
		get_hp = function() return 20 end,
		get_look_horizontal = function() return 0 end,
		get_attach = function() end,
		get_meta = function() return meta end,
	}
end
minetest.get_connected_players = function() return players end
minetest.register_globalstep(function(seconds) walked = walked + 3.1 * seconds end)

-- The median time that all the mods take in a step. The engine's HTTP has a thread of its own.
local began, spent = 0, {}
table.insert(minetest.registered_globalsteps, 1, function() began = minetest.get_us_time() end)
minetest.register_globalstep(function() spent[#spent + 1] = minetest.get_us_time() - began end)
minetest.register_on_shutdown(function()
	table.sort(spent)
	print("ms_in_a_step " .. spent[math.ceil(#spent / 2)] / 1000)
end)
minetest.after(tonumber(os.getenv("SECONDS")), minetest.request_shutdown)
