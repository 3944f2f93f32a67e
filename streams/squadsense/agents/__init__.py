"""The adapter to Faust, which runs each worker as an agent. Nothing outside this folder knows of Faust."""
