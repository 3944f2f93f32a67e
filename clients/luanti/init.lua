-- Reports every player's position, hits and deaths to squadsense, and tells other mods what comes back.

local http = minetest.request_http_api()
if not http then
	error("squadsense needs HTTP. Add this line to minetest.conf: secure.http_mods = squadsense")
end

local REPORT_EVERY_S = 0.1
-- Units are written here, since write_json takes several times as long over them.
local UNIT = '{"id":%s,"x":%.3f,"y":%.3f,"z":%.3f,"yaw":%.3f%s%s}'

local function setting(name, default)
	local value = minetest.settings:get("squadsense." .. name) or os.getenv("SQUADSENSE_" .. name:upper())
	return value ~= "" and value or default
end

local api = setting("url", "http://127.0.0.1:8080"):gsub("/$", "") .. "/v1/"

local client = dofile(minetest.get_modpath("squadsense") .. "/client.lua").new({
	key = setting("key"),
	coordinates = "profile=luanti",
	encode = minetest.write_json,
	decode = minetest.parse_json,
	on_problem = function(problem)
		minetest.log("warning", "[squadsense] " .. problem)
	end,
	http = function(request, callback)
		local method = request.body and "POST" or "GET"
		local headers = {"Content-Type: application/json", "Expect:", unpack(request.headers)}
		local url = api .. request.url:match("/v1/(.*)") -- other mods can call this, and are not trusted with HTTP
		local fetch = {url = url, method = method, data = request.body, timeout = request.timeout}
		fetch.extra_headers = headers
		http.fetch(fetch, function(result)
			callback(result.succeeded and result.code or 0, result.data)
		end)
	end,
})

squadsense = {client = client}

local bots, orders, listeners, squads_before, gaps = {}, {}, {}, {}, {}
local ts, reported_at, stop_following, stop_watching = 0, -math.huge, nil, nil

-- Returns a player's team and squad. Replace it if the game has its own. With no squad, groups are found.
function squadsense.get_squad(player)
	local meta = player:get_meta()
	return meta:get("squadsense:team"), meta:get("squadsense:squad")
end

-- Reports an entity as a bot, until it is removed.
function squadsense.add_bot(object, id, team, squad)
	bots[object] = {id = tostring(id), json_id = minetest.write_json(tostring(id)), team = team, squad = squad}
end

local function id_of(object)
	if object and bots[object] then
		return bots[object].id
	end
	return object and object:is_player() and object:get_player_name() or nil
end

local function squad_key(team, squad)
	return (team or "") .. "\n" .. (squad or "")
end

-- Orders a formation, such as "wedge" or {formation = "line", spacing = 4}. nil lifts the order.
function squadsense.set_order(team, squad, order)
	orders[squad_key(team, squad)] = order
end

-- Returns the vector from a player or a bot to its slot, or nil while it has none.
function squadsense.to_slot(object)
	stop_watching = stop_watching or client:watch(squadsense.match_id, function(squads)
		gaps = {}
		for _, squad in ipairs(squads) do
			for n, slot in ipairs(squad.slots) do
				gaps[slot.id] = vector.new(slot.x - squad.units[n].x, 0, slot.z - squad.units[n].z)
			end
		end
	end)
	return gaps[id_of(object)]
end

-- Sends any event, in this match and at this time unless it says otherwise.
function squadsense.send(event)
	event = table.copy(event)
	event.match_id, event.ts = event.match_id or squadsense.match_id, event.ts or ts
	client:send(event)
end

-- Reports a "shot", a "hit" or a "kill". Players' hits and deaths are reported already.
function squadsense.report_combat(kind, attacker, victim)
	local item = attacker and attacker:get_wielded_item()
	local weapon = item and not item:is_empty() and item:get_name() or nil
	squadsense.send({type = "combat", kind = kind, attacker = id_of(attacker), victim = id_of(victim), weapon = weapon})
end

-- Ends the match, if one is under way, and starts another.
function squadsense.start_match(match_id, winner_of_last)
	if squadsense.match_id then
		client:send({type = "end", match_id = squadsense.match_id, winner = winner_of_last})
		minetest.after(10, stop_following) -- its last fights are still to come
		stop_watching = stop_watching and stop_watching()
	end
	squadsense.match_id, squads_before, gaps = match_id, {}, {}
	stop_following = client:follow(match_id, function(event)
		for _, listener in ipairs(listeners[event.type]) do
			listener(event)
		end
	end)
end

for _, kind in ipairs({"formation", "tactic", "fight", "style", "alert"}) do
	listeners[kind] = {}
	squadsense["register_on_" .. kind] = function(listener)
		table.insert(listeners[kind], listener)
	end
end

local function report_squads()
	local ticks = {}
	local function tick_of(team, squad)
		local key = squad_key(team, squad)
		ticks[key] = ticks[key] or {team = team, squad_id = squad, units = {}}
		return ticks[key]
	end
	local function add(object, json_id, more, yaw, team, squad)
		local at, vehicle = object:get_pos(), object:get_attach() and ',"vehicle":true' or ""
		table.insert(tick_of(team, squad).units, UNIT:format(json_id, at.x, at.y, at.z, yaw, vehicle, more))
	end

	for _, player in ipairs(minetest.get_connected_players()) do
		if player:get_hp() > 0 then
			local json_id = '"' .. player:get_player_name() .. '"' -- the engine allows only letters, digits, _ and -
			add(player, json_id, "", player:get_look_horizontal(), squadsense.get_squad(player))
		end
	end
	for object, bot in pairs(bots) do
		if object:get_pos() then
			add(object, bot.json_id, ',"ai":true', object:get_yaw() or object:get_look_horizontal(), bot.team, bot.squad)
		else
			bots[object] = nil
		end
	end
	for _, before in pairs(squads_before) do
		if #before.units > 0 then
			tick_of(before.team, before.squad_id) -- an empty tick says that nobody is left
		end
	end
	for key, tick in pairs(ticks) do
		local header = {type = "tick", match_id = squadsense.match_id, team = tick.team, squad_id = tick.squad_id}
		header.ts, header.order = ts, orders[key]
		local opening = minetest.write_json(header):match("^(.*)}")
		client:send_json(opening .. ',"units":[' .. table.concat(tick.units, ",") .. "]}", true)
	end
	squads_before = ticks
end

minetest.register_globalstep(function(seconds)
	ts = ts + seconds
	if ts - reported_at >= REPORT_EVERY_S * 0.8 then -- a server steps every 0.09 s
		reported_at = ts
		report_squads()
	end
	client:step(seconds)
end)

minetest.register_on_player_hpchange(function(player, change, reason)
	if change < 0 and reason.type == "punch" then
		squadsense.report_combat("hit", reason.object, player)
	end
end)

minetest.register_on_dieplayer(function(player, reason)
	squadsense.report_combat("kill", reason and reason.type == "punch" and reason.object or nil, player)
end)

minetest.register_chatcommand("squad", {
	params = "[<team> [<squad>]]",
	description = "Join a team and a squad, or leave them",
	privs = {interact = true},
	func = function(name, words)
		local player = minetest.get_player_by_name(name)
		if not player then
			return false, "Join the game first."
		end
		local team, squad = words:sub(1, 64):match("^%s*(%S*)%s*(%S*)")
		player:get_meta():set_string("squadsense:team", team)
		player:get_meta():set_string("squadsense:squad", squad)
		return true, team == "" and "You are in no team." or ("You are in %s %s."):format(team, squad)
	end,
})

local world = minetest.get_worldpath():match("([^/\\]*)[/\\]*$")
squadsense.start_match(setting("match_id", world .. os.date("!-%Y%m%d-%H%M%S")))
