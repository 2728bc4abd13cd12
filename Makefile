.DEFAULT_GOAL := help
.PHONY: help build demo test quick lint bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "  %-6s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/muster
	go build -o bin/muster ./cmd/muster

demo: build ## Show requests passing through real Envoys, until interrupted
	@envoy=$$(e2e/install.sh envoy) && bin/muster demo --envoy "$$envoy"

test: ## Run every test with the race detector, installing Envoy, Consul, Nomad and Traefik into .tools
	@for program in envoy consul nomad traefik; do e2e/install.sh $$program >/dev/null || exit; done
	go test -race -vet=off -timeout 12m ./...

quick: ## Run the tests that need no other program
	go test $$(go list ./... | grep -v /e2e)

# With -race, both use the packages that the tests have compiled.
lint: ## Run go vet and golangci-lint
	go vet -race ./...
	@lint=$$(e2e/install.sh golangci-lint) && GOFLAGS=-race "$$lint" run

# Each part is a folder of e2e/bench, and has a rule below. FLAGS suit only one part at a time.
PARTS = serving
REPEATS = 3

bench: ## Measure speed and size; PARTS, REPEATS and FLAGS narrow it (see docs/performance.md)
	@for part in $(PARTS); do $(MAKE) --no-print-directory bench-$$part || exit; done

.PHONY: bench-serving
bench-serving:
	go run ./e2e/bench/serving -repeats $(REPEATS) $(FLAGS)
