extends "client.gd"
## Reports the 2D or 3D nodes in a group ten times a second, and signals what comes of it.
##
## A node's team and squad_id are properties of its own. Its id is its unit_id, or else its name.

const REPORT_EVERY_S = 0.1

var _orders = {}
var _squads_before = []
var _next_report = 0.0
var _ended = ""


func _process(delta):
	if ts >= _next_report and match_id != _ended:
		_next_report = max(_next_report + REPORT_EVERY_S, ts)
		_report_squads()
	poll(delta)


## Orders a formation, such as "wedge" or {"formation": "line", "spacing": 4}. null lifts it.
func set_order(team, squad_id, order):
	_orders[_squad_key(team, squad_id)] = order


## Reports a "shot", a "hit" or a "kill". Either node may be null.
func report_combat(kind, attacker, victim, weapon = null):
	var blow = {"type": "combat", "kind": kind, "weapon": weapon}
	blow["attacker"] = id_of(attacker) if attacker else null
	blow["victim"] = id_of(victim) if victim else null
	send(blow)


## Ends the match. Its last events are still signalled. Set match_id to start another.
func end_match(winner = null):
	_ended = match_id
	_squads_before = []
	send({"type": "end", "winner": winner})


## The way from a node to its slot: a Vector3, or for a 2D node a Vector2. Zero while it has none.
func to_slot(unit):
	wants_squads = true
	var gap = Vector2.ZERO
	for squad in squads:
		var n = squad.members.find(id_of(unit))
		if n >= 0 and n < squad.slots.size():
			gap = Vector2(squad.slots[n].x - squad.units[n].x, squad.slots[n].z - squad.units[n].z)
	return gap * pixels_per_metre if unit is Node2D else Vector3(gap.x, 0, gap.y)


func id_of(unit):
	var id = unit.get("unit_id")
	return str(unit.name if id == null else id)


func _report_squads():
	var ticks = {}
	for before in _squads_before:  # an empty tick says that nobody is left
		_tick_of(ticks, before.team, before.squad_id)
	for unit in get_tree().get_nodes_in_group(group):
		_tick_of(ticks, unit.get("team"), unit.get("squad_id")).units.append(_describe(unit))
	_squads_before = []
	for tick in ticks.values():
		send(tick)
		if tick.units.size() > 0:
			_squads_before.append(tick)


func _tick_of(ticks, team, squad_id):
	var key = _squad_key(team, squad_id)
	if not ticks.has(key):
		ticks[key] = {"team": team, "squad_id": squad_id, "order": _orders.get(key), "units": []}
	return ticks[key]


func _squad_key(team, squad_id):
	return str(team, "\n", squad_id)


## A 2D node faces its +x. Its x and y are a 3D node's x and z, as seen from above.
func _describe(unit):
	var pose = unit.global_transform
	if unit is Node2D:
		var on_map = pose.origin / pixels_per_metre
		return {"id": id_of(unit), "x": on_map.x, "z": on_map.y, "yaw": atan2(-pose.x.x, -pose.x.y)}
	var at = pose.origin
	var yaw = atan2(pose.basis.z.x, pose.basis.z.z)
	return {"id": id_of(unit), "x": at.x, "y": at.y, "z": at.z, "yaw": yaw}
