extends Node
## All that differs between Godot 4 and Godot 3. The other scripts suit both.

## Where the gateway listens. SQUADSENSE_URL overrides it, and the key comes from SQUADSENSE_KEY.
@export var url := "http://127.0.0.1:8080"
## Empty makes up a new one.
@export var match_id := ""
## The nodes in this group are reported. Take a unit out of it when it dies.
@export var group := "squadsense"
## For 2D nodes.
@export var pixels_per_metre := 32.0


func _to_json(value):
	return JSON.stringify(value, "", false)


func _from_json(text):
	return JSON.parse_string(text)


func _percent_encode(text):
	return text.uri_encode()


func _join(texts):
	return ",".join(PackedStringArray(texts))


func _remove_at(array, index):
	array.remove_at(index)


func _on_completed(http, method, argument):
	http.request_completed.connect(Callable(self, method).bind(argument))


func _start_request(http, address, headers, method, body):
	return http.request(address, PackedStringArray(headers), method, body)
