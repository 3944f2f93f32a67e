PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
# Tests run side by side, and spare threads would only spin.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
JARS := .local/kafka-jars/.fetched
NODE_MODULES := clients/typescript/node_modules/.installed
OLDEST := .local/oldest
OLDEST_TESTS := tests/streams tests/models/events tests/system/test_security.py \
	--ignore tests/streams/gateway/browser --ignore tests/streams/cli/test_tactics.py \
	--ignore tests/streams/gateway/test_openapi.py --ignore tests/streams/cli/test_formations.py

.PHONY: demo up down test oldest chaos lint compiled last-release services

demo: .venv/.base  ## simulated matches and the dashboard; needs only Python
	$(BIN)/squadsense demo $(ARGS)

up: .venv/.base services  ## Kafka, Redis, the workers and the gateway, on loopback
	$(BIN)/python -m deploy.local.stack up

down: .venv/.base
	$(BIN)/python -m deploy.local.stack down

test: services .venv/.dev  ## every check
	deploy/local/install.sh chromium curl git openssl prometheus promtool docker-compose \
		mcs mono godot3-server minetestserver node npm
	$(MAKE) --jobs 2 last-release lint compiled
	$(ONE_THREAD) $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

oldest: services | $(BIN)/pip  ## the service's tests, on the lowest versions that pyproject.toml allows
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --editable .
	$(BIN)/uv pip freeze --quiet --python $(OLDEST) --exclude-editable > $(OLDEST)/versions.txt
	$(BIN)/uv pip install --quiet --python $(OLDEST) --constraint $(OLDEST)/versions.txt \
		hypothesis jsonschema kafka-python "moto[server]" pandas polars playwright psutil pytest pytest-timeout pytest-xdist
	$(OLDEST)/bin/squadsense --version
	$(ONE_THREAD) $(OLDEST)/bin/pytest --numprocesses 2 --dist loadfile $(OLDEST_TESTS) $(ARGS)

chaos: compiled last-release services  ## every fault, with a table of what held; ARGS="--seed 7"
	$(BIN)/python -m chaos $(ARGS)

lint: .venv/.dev $(NODE_MODULES)
	npm run --silent --prefix clients/typescript check
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

compiled: .venv/.base  # once, and not in each process that the tests start
	$(BIN)/python -m compileall -q models streams chaos deploy
	$(BIN)/squadsense compile

last-release: .venv/.base  # to upgrade from, compiled before the clock of any test starts
	$(BIN)/python -m deploy.local.release

services: $(JARS)
	@deploy/local/install.sh java redis-server

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing squadsense into .venv"
	$(INSTALL) '.[local]'
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing squadsense, its tools and torch (about 3 GB) into .venv"
	$(INSTALL) '.[local,torch,dev]'
	@touch $@ .venv/.base

$(NODE_MODULES): clients/typescript/package.json
	cd clients/typescript && npm install --silent --no-audit --no-fund
	@touch $@

$(JARS): deploy/local/pom.xml
	deploy/local/install.sh java mvn redis-server
	rm -rf $(@D)
	mvn --quiet --batch-mode --file $< dependency:copy-dependencies -DoutputDirectory=$(abspath $(@D))
	@touch $@
