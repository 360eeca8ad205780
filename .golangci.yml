version: "2"

run:
  build-tags: [matrix, tools]

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, lll, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    lll:
      line-length: 120
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-naming
    # Imports point one way: cmd -> internal/wiring -> sync -> snapshot, sinks -> mapping.
    depguard:
      rules:
        mapping:
          files: ["${base-path}/mapping/**", "!$test"]
          deny:
            - &snapshot {pkg: github.com/driftless-sync/driftless/snapshot, desc: imports point one way}
            - &sinks {pkg: github.com/driftless-sync/driftless/sinks, desc: imports point one way}
            - &sync {pkg: github.com/driftless-sync/driftless/sync, desc: imports point one way}
            - &wiring {pkg: github.com/driftless-sync/driftless/internal/wiring, desc: imports point one way}
            - &config {pkg: github.com/driftless-sync/driftless/internal/config, desc: only wiring knows the config}
            - &yaml {pkg: go.yaml.in/yaml, desc: only internal/config knows YAML}
        snapshot:
          files: ["${base-path}/snapshot/**", "!$test"]
          deny: [*sinks, *sync, *wiring, *config, *yaml]
        sinks:
          files: ["${base-path}/sinks/**", "!$test"]
          deny: [*snapshot, *sync, *wiring, *config, *yaml]
        sync:
          files: ["${base-path}/sync/**", "!$test"]
          deny:
            - *wiring
            - *config
            - *yaml
            - &concrete {pkg: github.com/driftless-sync/driftless/sinks/, desc: sync knows only the sink contract}
            - &elastic {pkg: github.com/elastic/, desc: sync knows only the sink contract}
            - &redis {pkg: github.com/redis/, desc: sync knows only the sink contract}
        parts-of-sync:
          files: ["${base-path}/internal/state/**", "!$test"]
          deny: [*sync, *wiring, *config, *yaml, *concrete, *elastic, *redis]
        leaves:
          files: ["${base-path}/internal/{braces,glob,mongoerr,retry}/**", "!$test"]
          deny:
            - {pkg: github.com/driftless-sync/driftless, desc: any package may import this one}
        oracle:
          files: ["${base-path}/internal/dev/e2e/harness/**"]
          list-mode: lax
          allow:
            - github.com/driftless-sync/driftless/internal/dev/testenv
            - github.com/driftless-sync/driftless/internal/dev/e2e/harness
          deny:
            - {pkg: github.com/driftless-sync/driftless, desc: the oracle shares no code with the product}
  exclusions:
    presets: [std-error-handling]
    rules:
      # A case in a table reads best on one line.
      - {path: _test\.go, linters: [lll]}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/driftless-sync/driftless]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
