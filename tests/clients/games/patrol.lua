-- Five bots march east in a wedge, and the last starts far from its slot. Then one kills a player.
-- No client connects, so an entity stands in for that player, and the engine's callback for a death is called by hand.

local PLACES = {{0, 0}, {-4, -4}, {-4, 4}, {-8, -8}, {-8, 20}}
local EAST = 1.5 * math.pi
local blue, player, label, widest_gap = {}, nil, nil, 0

minetest.register_entity("game:bot", {initial_properties = {physical = false, static_save = false}})

local function start()
	for n, place in ipairs(PLACES) do
		blue[n] = minetest.add_entity(vector.new(place[1], 8, place[2]), "game:bot")
		blue[n]:set_yaw(EAST)
		squadsense.add_bot(blue[n], n, "blue", "alpha")
	end
	squadsense.set_order("blue", "alpha", "wedge")

	local body, meta = minetest.add_entity(vector.new(60, 8, 0), "game:bot"), ItemStack("x"):get_meta()
	local answers = {is_player = true, get_player_name = "ann", get_hp = 20, get_look_horizontal = 0, get_meta = meta}
	player = setmetatable({answers = answers}, {__index = function(_, method)
		return function()
			return answers[method] or body[method](body)
		end
	end})
	minetest.get_connected_players = function()
		return {player}
	end
	minetest.get_player_by_name = function()
		return player
	end
	assert(minetest.registered_chatcommands.squad.func("ann", "red alpha"))
end

minetest.after(0, function()
	for x = -16, 256, 16 do
		for z = -16, 16, 16 do
			assert(minetest.forceload_block(vector.new(x, 8, z), true))
		end
	end
	minetest.emerge_area(vector.new(-16, 8, -16), vector.new(256, 8, 16), function(_, _, left)
		return left == 0 and minetest.after(0, start)
	end)
end)

minetest.register_globalstep(function(seconds)
	if not player then
		return
	end
	local gap = squadsense.to_slot(blue[5]) or vector.new()
	for n, bot in ipairs(blue) do
		local velocity = vector.add(vector.new(2, 0, 0), n == 5 and vector.divide(gap, 1.5) or 0)
		bot:set_pos(vector.add(bot:get_pos(), vector.multiply(velocity, seconds)))
	end
	widest_gap = math.max(widest_gap, vector.length(gap))
	if label == "wedge" and widest_gap > 3 and vector.length(gap) < 1 and player:get_hp() > 0 then
		print("steered")
		player.answers.get_hp = 0
		local on_death = minetest.registered_on_dieplayers
		on_death[#on_death](player, {type = "punch", object = blue[1]})
	end
end)

squadsense.register_on_formation(function(event)
	if event.team == "blue" then
		label = event.label
		print(("label %s %d"):format(label, event.heading and math.round(event.heading.x) or 0))
	end
end)
squadsense.register_on_fight(function(event)
	if event.phase == "began" then
		print("fight")
		minetest.request_shutdown()
	end
end)
squadsense.client.on_problem = function(problem)
	print("problem " .. problem)
end
minetest.after(100, minetest.request_shutdown)
