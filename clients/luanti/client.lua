-- A client for the squadsense gateway, in plain Lua 5.1. It knows no engine: the host passes in HTTP and JSON.
--
--   local client = Client.new({http = http, encode = encode, decode = decode, url = url, key = key})
--   client:follow("m1", function(event) end)
--   client:send(event)
--   client:step(seconds)  -- every frame
--
-- http({url, headers, body, timeout}, callback) must return at once. It makes a POST if there is a body, and later
-- calls callback(status, text, retry_after), with status 0 if there was no answer. The last argument is optional.

local Client = {}
Client.__index = Client

local DEFAULTS = {
	url = "http://127.0.0.1:8080",
	coordinates = "", -- a query, such as "profile=luanti", for both events and answers
	batch_size = 500,
	linger = 0.05,
	timeout = 10,
	most_queued = 20000,
	on_problem = print,
}
local TYPES = {formation = true, tactic = true, fight = true, style = true, alert = true}
local REFUSED_FOR_GOOD = {[400] = true, [413] = true, [422] = true} -- these would only hold up all that follows
local BATCH_BYTES, IDS_KEPT, POLL_S, TICK_LIFETIME_S, VIEW_EVERY_S = 2 ^ 20, 4000, 25, 10, 0.2

local function match_path(match_id)
	return "/v1/matches/" .. tostring(match_id):gsub("[^%w_-]", function(byte)
		return ("%%%02X"):format(byte:byte())
	end)
end

function Client.new(options)
	local self = {now = 0, queue = {}, dropped = 0, warnings = {}, blows = 0, loops = {}}
	for _, fields in ipairs({DEFAULTS, options}) do
		for name, value in pairs(fields) do
			self[name] = value
		end
	end
	self.url = self.url:gsub("/$", "")
	self.session = ("%x-%x"):format(os.time(), math.random(2 ^ 30))
	setmetatable(self, Client)
	self:_repeat(self.linger, function(done)
		self:_post(done)
	end)
	return self
end

-- Queues a copy of the event, and returns at once.
function Client:send(event)
	local needs_id = event.type == "combat" and not event.event_id
	if needs_id then
		self.blows = self.blows + 1
		event.event_id = self.session .. "-" .. self.blows
	end
	local json = self.encode(event)
	if needs_id then
		event.event_id = nil
	end
	self:send_json(json, event.units or (event.x and not event.score))
end

-- Queues an event that is JSON already. A tick may be dropped when it is stale, or when the queue is full.
function Client:send_json(json, is_tick)
	local queue = self.queue
	queue[#queue + 1] = {json = json, is_tick = is_tick and true, at = self.now}
	if #queue > self.most_queued then
		local oldest_tick = 1
		while oldest_tick < #queue and not queue[oldest_tick].is_tick do
			oldest_tick = oldest_tick + 1
		end
		table.remove(queue, oldest_tick)
		self.dropped = self.dropped + 1
	end
end

-- Gives the listener each of a match's events once, from the oldest kept. Returns a function that stops it.
function Client:follow(match_id, listener)
	local cursor, seen, seen_before, count = "", {}, {}, 0
	return self:_repeat(0, function(done)
		local path = ("%s/events?wait=%d&cursor=%s&"):format(match_path(match_id), POLL_S, cursor)
		self:_request(path, nil, POLL_S, function(page, failure)
			cursor = page and page.cursor or failure and failure.status == 410 and "" or cursor
			if not done(failure) then
				return
			end
			for _, event in ipairs(page and page.events or {}) do
				if TYPES[event.type] and not (seen[event.id] or seen_before[event.id]) then
					seen[event.id], count = true, count + 1
					if count == IDS_KEPT then
						seen, seen_before, count = {}, seen, 0
					end
					listener(event)
				end
			end
		end)
	end)
end

-- Gives the listener a match's live squads, with their slots, a few times a second. Returns a function that stops it.
function Client:watch(match_id, listener)
	return self:_repeat(VIEW_EVERY_S, function(done)
		self:_request(match_path(match_id) .. "/squads?", nil, 0, function(view, failure)
			if done(failure) then
				listener(view and view.squads or {})
			end
		end)
	end)
end

-- Starts the requests that are due.
function Client:step(seconds)
	self.now = self.now + seconds
	for loop in pairs(self.loops) do
		if loop.due <= self.now then
			loop.due = math.huge
			loop.start(loop.done)
		end
	end
end

-- Calls start(done) again and again. done(failure, at_once) sets the pause, and says if the loop is still wanted.
function Client:_repeat(pause, start)
	local loop, failures = {due = 0, start = start}, 0
	function loop.done(failure, at_once)
		failures = failure and failures + 1 or 0
		loop.due = self.now + (at_once and 0 or pause)
		if failure and self.loops[loop] then
			self.on_problem(failure.reason)
			-- It doubles up to 5 s, with jitter so that a fleet of servers does not come back all at once.
			local back_off = (0.5 + math.random() / 2) * math.min(5, 0.1 * 2 ^ failures)
			loop.due = self.now + math.max(back_off, failure.retry_after)
		end
		return self.loops[loop]
	end
	self.loops[loop] = true
	return function()
		self.loops[loop] = nil
	end
end

function Client:_post(done)
	local batch, texts = self:_take_batch()
	if #batch == 0 then
		return done()
	end
	self:_request("/v1/events?", "[" .. table.concat(texts, ",") .. "]", 0, function(receipt, failure)
		if failure and not REFUSED_FOR_GOOD[failure.status] then
			for _, queued in ipairs(self.queue) do
				batch[#batch + 1] = queued
			end
			self.queue = batch
		end
		done(failure, #self.queue >= self.batch_size)
		for _, verdict in ipairs(receipt and receipt.rejected or {}) do
			self.on_problem("Rejected: " .. verdict.reason .. " " .. texts[verdict.index + 1])
		end
		for _, warning in ipairs(receipt and receipt.warnings or {}) do
			local kind = warning:gsub("[%d.]+", "") -- its figures differ from one request to the next
			if not self.warnings[kind] then
				self.warnings[kind] = true
				self.on_problem(warning)
			end
		end
	end)
end

function Client:_take_batch()
	local batch, texts, rest, bytes = {}, {}, {}, 0
	for _, queued in ipairs(self.queue) do
		if queued.is_tick and queued.at < self.now - TICK_LIFETIME_S then
			self.dropped = self.dropped + 1
		elseif #batch < self.batch_size and bytes < BATCH_BYTES then
			batch[#batch + 1], texts[#texts + 1], bytes = queued, queued.json, bytes + #queued.json
		else
			rest[#rest + 1] = queued
		end
	end
	if self.dropped > 0 then
		self.on_problem(self.dropped .. " events were dropped, as stale ticks or from a full queue.")
	end
	self.queue, self.dropped = rest, 0
	return batch, texts
end

function Client:_request(path, body, wait, callback)
	local headers = self.key and self.key ~= "" and {"Authorization: Bearer " .. self.key} or {}
	local request = {url = self.url .. path .. self.coordinates, headers = headers, body = body}
	request.timeout = self.timeout + wait
	self.http(request, function(status, text, retry_after)
		local is_json, answer = pcall(self.decode, status > 0 and text:match("^{.*") or "{}") -- or a proxy's page
		answer = is_json and type(answer) == "table" and answer or {}
		if status == 200 and next(answer) then
			return callback(answer)
		end
		local reason = status == 0 and "Cannot reach the gateway." or ("The answer, %d, is not the gateway's."):format(status)
		retry_after = tonumber(retry_after or answer.retry_after_s) or 0
		callback(nil, {status = status, reason = answer.reason or reason, retry_after = retry_after})
	end)
end

return Client
