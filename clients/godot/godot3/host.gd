extends Node
# For Godot 3, put this in the place of addons/squadsense/host.gd.

export var url = "http://127.0.0.1:8080"
export var match_id = ""
export var group = "squadsense"
export var pixels_per_metre = 32.0


func _to_json(value):
	return JSON.print(value)


func _from_json(text):
	return JSON.parse(text).result


func _percent_encode(text):
	return text.percent_encode()


func _join(texts):
	return PoolStringArray(texts).join(",")


func _remove_at(array, index):
	array.remove(index)


func _on_completed(http, method, argument):
	http.connect("request_completed", self, method, [argument])


func _start_request(http, address, headers, method, body):
	return http.request(address, PoolStringArray(headers), true, method, body)
