version: "2"
run:
  allow-serial-runners: true
  build-tags: [release]
  timeout: 10m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - gosec
    - intrange
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
  settings:
    gosec:
      excludes:
        # Running the programs and reading the files that the operator names is the job.
        - G204
        - G304
        - G703
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Tests use seeded randomness, loose file modes and small numbers on purpose.
      - path: (_test\.go|^e2e/)
        linters: [gosec]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/muster/muster]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
