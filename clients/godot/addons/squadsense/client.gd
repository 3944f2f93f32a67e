extends "host.gd"
## Sends events to the gateway in batches, and follows one match. Call poll() every frame.

signal heard(event)
signal formation_changed(event)
signal tactic_changed(event)
signal fight_changed(event)
signal style_assigned(event)
signal alerted(event)
signal problem(text)

const SIGNALS = {
	"formation": "formation_changed",
	"tactic": "tactic_changed",
	"fight": "fight_changed",
	"style": "style_assigned",
	"alert": "alerted",
}
const REFUSED_FOR_GOOD = [400, 413, 422]  # sending these again would only hold up all that follows
const BATCH_BYTES = 262144
const IDS_KEPT = 4000
const LINGER_S = 0.05
const POLL_S = 25
const TICK_LIFETIME_S = 10
const VIEW_EVERY_S = 0.2

var batch_size = 500
var most_queued = 20000
var timeout_s = 10
## Seconds of the game so far.
var ts = 0.0
## The match's live squads, with their slots. They are fetched only while wants_squads is true.
var squads = []
var wants_squads = false

var _key = OS.get_environment("SQUADSENSE_KEY")
var _session = Crypto.new().generate_random_bytes(8).hex_encode()
var _queue = []
var _leaving = []
var _dropped = 0
var _blows = 0
var _warnings = {}
var _followed = ""
var _cursor = ""
var _seen = {}
var _seen_before = {}
var _lines = {}


func _ready():
	if OS.get_environment("SQUADSENSE_URL") != "":
		url = OS.get_environment("SQUADSENSE_URL")
	if match_id == "":
		match_id = "godot-" + _session
	for purpose in ["receipt", "page", "view"]:
		_lines[purpose] = {"http": HTTPRequest.new(), "due": 0.0, "failures": 0, "purpose": purpose}
		add_child(_lines[purpose].http)
		_on_completed(_lines[purpose].http, "_completed", purpose)


## Queues a copy of any event, in this match and at this time unless it says otherwise.
func send(event):
	var whole = {"match_id": match_id, "ts": ts}
	if event.get("type") == "combat":
		_blows += 1
		whole["event_id"] = "%s-%d" % [_session, _blows]
	for field in event:
		whole[field] = event[field]
	var is_tick = event.has("units") or (event.has("x") and not event.has("score"))
	_queue.append({"json": _to_json(whole), "is_tick": is_tick, "at": ts})
	if _queue.size() > most_queued:
		var oldest_tick = 0
		while oldest_tick < _queue.size() - 1 and not _queue[oldest_tick].is_tick:
			oldest_tick += 1
		_remove_at(_queue, oldest_tick)
		_dropped += 1


## Whether all that was queued has left.
func is_flushed():
	return _queue.size() + _leaving.size() == 0


## Moves the clock on, and starts the requests that are due.
func poll(delta):
	ts += delta
	if _followed != match_id:
		_followed = match_id
		_cursor = ""
		_lines.page.http.cancel_request()
		_lines.page.due = 0.0
	if _lines.receipt.due <= ts and _queue.size() > 0:
		var texts = _take_batch()
		_request(_lines.receipt, "/v1/events?", "[%s]" % _join(texts), 0)
	if _lines.page.due <= ts:
		var query = "/events?wait=%d&cursor=%s&" % [POLL_S, _cursor]
		_request(_lines.page, "/v1/matches/" + _percent_encode(match_id) + query, "", POLL_S)
	if _lines.view.due <= ts and wants_squads:
		_request(_lines.view, "/v1/matches/" + _percent_encode(match_id) + "/squads?", "", 0)


func _take_batch():
	var texts = []
	var rest = []
	var bytes = 0
	for queued in _queue:
		if queued.is_tick and queued.at < ts - TICK_LIFETIME_S:
			_dropped += 1
		elif texts.size() < batch_size and bytes < BATCH_BYTES:
			_leaving.append(queued)
			texts.append(queued.json)
			bytes += queued.json.length()
		else:
			rest.append(queued)
	_queue = rest
	if _dropped > 0:
		_report("%d events were dropped, as stale ticks or from a full queue." % _dropped)
	_dropped = 0
	return texts


func _request(line, path, body, wait_s):
	var headers = [] if _key == "" else ["Authorization: Bearer " + _key]
	var method = HTTPClient.METHOD_GET if body == "" else HTTPClient.METHOD_POST
	var address = url.trim_suffix("/") + path + "profile=godot"
	line.due = INF
	line.http.timeout = timeout_s + wait_s
	if _start_request(line.http, address, headers, method, body) != OK:
		_fail(line, 0, "Cannot make a request to %s." % url, 0)


func _completed(result, status, headers, body, purpose):
	var line = _lines[purpose]
	var text = body.get_string_from_utf8() if body.size() > 0 else ""
	var answer = _from_json(text) if text.begins_with("{") else null  # or a proxy's page
	if line.due != INF:
		return  # it failed at once, and that has been dealt with
	if result != HTTPRequest.RESULT_SUCCESS:
		_fail(line, 0, "Cannot reach the gateway.", 0)
	elif status == 200 and answer is Dictionary:
		line.failures = 0
		call("_take_" + purpose, answer)
	else:
		var reason = "The answer, %d, is not the gateway's." % status
		var retry_after_s = 0
		for header in headers:
			if header.to_lower().begins_with("retry-after:"):
				retry_after_s = header.split(":")[1].to_int() if header.count(":") == 1 else 0
		reason = answer.get("reason", reason) if answer is Dictionary else reason
		_fail(line, status, reason, retry_after_s)


func _fail(line, status, reason, retry_after_s):
	if line.purpose == "receipt":
		_queue = _queue if status in REFUSED_FOR_GOOD else _leaving + _queue
		_leaving = []
	elif line.purpose == "view":
		squads = []
	elif status == 410:
		_cursor = ""  # some events were trimmed away unread
	# It doubles up to 5 s, with jitter so that a fleet of servers does not come back all at once.
	line.failures += 1
	line.due = ts + max((0.5 + randf() / 2) * min(5, 0.1 * pow(2, line.failures)), retry_after_s)
	_report(reason)


func _take_receipt(receipt):
	var batch = _leaving
	_leaving = []
	_lines.receipt.due = ts + (LINGER_S if _queue.size() < batch_size else 0.0)
	for verdict in receipt.get("rejected", []):
		_report("Rejected: %s %s" % [verdict.reason, batch[int(verdict.index)].json])
	for warning in receipt.get("warnings", []):
		var kind = warning
		for digit in 10:  # its figures differ from one request to the next
			kind = kind.replace(str(digit), "")
		if not _warnings.has(kind):
			_warnings[kind] = true
			_report(warning)


func _take_page(page):
	_cursor = page.cursor
	_lines.page.due = ts
	for event in page.events:
		if event.type in SIGNALS and not (_seen.has(event.id) or _seen_before.has(event.id)):
			_seen[event.id] = true
			emit_signal("heard", event)
			emit_signal(SIGNALS[event.type], event)
	if _seen.size() > IDS_KEPT:
		_seen_before = _seen
		_seen = {}


func _take_view(view):
	squads = view.squads
	_lines.view.due = ts + VIEW_EVERY_S


func _report(text):
	push_warning("squadsense: " + text)
	emit_signal("problem", text)
