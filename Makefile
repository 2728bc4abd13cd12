.DEFAULT_GOAL := help
.PHONY: help build demo test quick schemas dist test-release test-oldest-envoy parity chaos limits lint bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-18s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build bin/muster
	go build -o bin/muster ./cmd/muster

demo: build ## Show requests passing through real Envoys, until interrupted
	@envoy=$$(e2e/install.sh envoy) && bin/muster demo --envoy "$$envoy"

test: ## Run every test with the race detector, installing Envoy, Consul, Nomad and Traefik into .tools
	@for program in envoy consul nomad traefik; do e2e/install.sh $$program >/dev/null || exit; done
	go test -race -count=1 -vet=off -timeout 22m ./...

quick: ## Run the tests that need no other program, with new seeds for the properties unless SEED=N is given
	PROPERTY_SEED=$(SEED) go test $$(go list ./... | grep -v /e2e)

VERSION = $(shell git describe --tags --always --dirty)
TARGETS = linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
OLDEST_ENVOY = 1.37.0

schemas: ## Rewrite the JSON Schemas in docs/schemas
	go test -race -vet=off ./catalog/file ./cmd/muster -run '^TestSchema$$' -update

dist: ## Build archives and their checksums in dist; TARGETS narrows it
	@.ci/dist dist '$(VERSION)' $(TARGETS)

test-release: ## Install the last commit from an archive, a Git URL and the image, and run the examples
	go mod download
	go test -race -tags release -count=1 -vet=off -timeout 60m ./e2e/release

test-oldest-envoy: ## Run the end-to-end tests on the oldest Envoy that Muster supports
	ENVOY_BIN= ENVOY_VERSION=$(OLDEST_ENVOY) go test -race -count=1 -vet=off -timeout 30m ./e2e

parity: ## Compare Muster with the xDS server of CONSUL_BIN (1.16 or later), and record its answers; takes ONLY=REGEXP
	go test ./e2e -v -count=1 -timeout 45m -run '^TestParity$(ONLY)' -parity.record

SEED ?= 0
CHURN ?= 10m
chaos: ## Count failed requests through outages and deploys; takes SEED=N, CHURN=10m and ONLY=REGEXP
	go test ./e2e -v -count=1 -parallel 5 -timeout 45m -run '^TestChaos$$' -chaos.full -chaos.seed $(SEED) -chaos.churn $(CHURN) -chaos.only '$(ONLY)'

limits: ## Try each limit just below and above, under caps, and count how work grows; needs 4 GiB
	go test ./e2e -v -count=1 -vet=off -parallel 1 -timeout 45m -run '^(TestLimits?Of|TestWorkGrows)' -limits.full

# With -race, both use the packages that the tests have compiled. The linter's cache is for this path
# alone: findings from another checkout keep that one's paths, which no exclusion or nolint then fits.
lint: ## Run go vet and golangci-lint
	go vet -race -tags release ./...
	@lint=$$(e2e/install.sh golangci-lint) && GOFLAGS=-race GOLANGCI_LINT_CACHE='$(CURDIR)/.tools/lint-cache$(CURDIR)' "$$lint" run

# Each part is a folder of e2e/bench, and has a rule below. FLAGS suit only one part at a time.
PARTS = serving endtoend growth
REPEATS = 3

bench: ## Measure speed and size; PARTS, REPEATS and FLAGS narrow it (see docs/internals/performance.md)
	@for part in $(PARTS); do $(MAKE) --no-print-directory bench-$$part || exit; done

.PHONY: bench-serving
bench-serving:
	go run ./e2e/bench/serving -repeats $(REPEATS) $(FLAGS)

.PHONY: bench-endtoend bench-growth
bench-endtoend:
	go test ./e2e/bench/endtoend -bench . -benchtime 1x -timeout 1h $(FLAGS)

bench-growth:
	go test ./e2e/bench/growth -bench . -benchtime 1x -timeout 1h -repeats $(REPEATS) $(FLAGS)
