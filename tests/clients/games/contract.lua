squadsense.client.timeout, squadsense.client.batch_size, squadsense.client.most_queued = 2, 50, 200
squadsense.client.url = "nowhere" -- another mod must not be able to choose where requests go
squadsense.client.on_problem = function(problem)
	print("problem " .. problem)
end
for _, kind in ipairs({"formation", "tactic", "fight", "style", "alert"}) do
	squadsense["register_on_" .. kind](function(event)
		print("heard " .. event.id)
		if event.id == "last" then
			minetest.request_shutdown()
		end
	end)
end

squadsense.send({type = "combat", kind = "kill"})
for _, score in ipairs({3000.5, -1}) do
	squadsense.send({player_id = "p7", score = score})
end
for ts = -400, -1 do
	squadsense.send({ts = ts, units = {}})
end
local began = minetest.get_us_time()
minetest.register_globalstep(function()
	squadsense.send({ts = (minetest.get_us_time() - began) / 1e6, units = {}})
end)
minetest.after(60, minetest.request_shutdown)
