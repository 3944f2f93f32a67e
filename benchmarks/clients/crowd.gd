extends SceneTree


class Bot extends Spatial:
	var squad_id


var squadsense = preload("res://addons/squadsense/squadsense.gd").new()
var army = Spatial.new()


func _initialize():
	root.add_child(squadsense)
	root.add_child(army)
	for n in int(OS.get_environment("PLAYERS")):
		var bot = Bot.new()
		bot.squad_id = n / 8
		bot.translation = Vector3(50.1 * bot.squad_id, 0, 4 * (n % 8))
		army.add_child(bot, true)
		bot.add_to_group("squadsense")


func _idle(delta):
	army.translation.z -= 3.1 * delta
	if squadsense.ts > int(OS.get_environment("SECONDS")):
		quit()
