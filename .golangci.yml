version: "2"

run:
  build-tags: [matrix, servers, tools]

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, forbidigo, lll, misspell, nolintlint, revive, unconvert, unparam]
  settings:
    forbidigo:
      forbid:
        - {pattern: '\.UpdateCatalog$', msg: only package catalog writes the catalog}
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
    # Imports point one way: cmd -> internal/drivers -> internal/wiring -> sync -> snapshot, sinks -> mapping.
    depguard:
      rules:
        mapping:
          files: ["${base-path}/{mapping,events}/**", "!$test"]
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
            - {pkg: github.com/twmb/, desc: sync knows only the sink contract}
            - &redis {pkg: github.com/redis/, desc: sync knows only the sink contract}
        parts-of-sync:
          files: ["${base-path}/internal/{state,source}/**", "!$test"]
          deny: [*sync, *wiring, *config, *yaml, *concrete, *elastic, *redis]
        # Each package under sync/internal may import only those of sync that its rule allows.
        leader:
          files: ["${base-path}/sync/internal/leader/**"]
          list-mode: lax
          allow:
            - github.com/driftless-sync/driftless/sync/internal/health
            - github.com/driftless-sync/driftless/sync/internal/failure
          deny: [*sync]
        lane:
          files: ["${base-path}/sync/internal/lane/**"]
          list-mode: lax
          allow:
            - github.com/driftless-sync/driftless/sync/internal/embed
            - github.com/driftless-sync/driftless/sync/internal/reconcile
            - github.com/driftless-sync/driftless/sync/internal/tail
            - github.com/driftless-sync/driftless/sync/internal/backlog
            - github.com/driftless-sync/driftless/sync/internal/copier
            - github.com/driftless-sync/driftless/sync/internal/catalog
            - github.com/driftless-sync/driftless/sync/internal/checkpoint
            - github.com/driftless-sync/driftless/sync/internal/apply
            - github.com/driftless-sync/driftless/sync/internal/changestream
            - github.com/driftless-sync/driftless/sync/internal/plan
            - github.com/driftless-sync/driftless/sync/internal/health
            - github.com/driftless-sync/driftless/sync/internal/failure
          deny: [*sync]
        eventlane:
          files: ["${base-path}/sync/internal/eventlane/**"]
          list-mode: lax
          allow:
            - github.com/driftless-sync/driftless/sync/internal/changestream
            - github.com/driftless-sync/driftless/sync/internal/health
            - github.com/driftless-sync/driftless/sync/internal/failure
          deny: [*sync]
        reconcile:
          files: ["${base-path}/sync/internal/reconcile/**"]
          list-mode: lax
          allow:
            - github.com/driftless-sync/driftless/sync/internal/catalog
            - github.com/driftless-sync/driftless/sync/internal/plan
          deny: [*sync]
        tail:
          files: ["${base-path}/sync/internal/tail/**"]
          list-mode: lax
          allow:
            - github.com/driftless-sync/driftless/sync/internal/embed
            - github.com/driftless-sync/driftless/sync/internal/apply
            - github.com/driftless-sync/driftless/sync/internal/changestream
            - github.com/driftless-sync/driftless/sync/internal/checkpoint
            - github.com/driftless-sync/driftless/sync/internal/catalog
            - github.com/driftless-sync/driftless/sync/internal/plan
            - github.com/driftless-sync/driftless/sync/internal/health
          deny: [*sync]
        backlog:
          files: ["${base-path}/sync/internal/backlog/**"]
          list-mode: lax
          allow:
            - github.com/driftless-sync/driftless/sync/internal/copier
            - github.com/driftless-sync/driftless/sync/internal/apply
            - github.com/driftless-sync/driftless/sync/internal/changestream
            - github.com/driftless-sync/driftless/sync/internal/checkpoint
            - github.com/driftless-sync/driftless/sync/internal/failure
          deny: [*sync]
        copier:
          files: ["${base-path}/sync/internal/copier/**"]
          list-mode: lax
          allow:
            - github.com/driftless-sync/driftless/sync/internal/apply
            - github.com/driftless-sync/driftless/sync/internal/checkpoint
            - github.com/driftless-sync/driftless/sync/internal/catalog
          deny: [*sync]
        apply:
          files: ["${base-path}/sync/internal/apply/**"]
          list-mode: lax
          allow:
            - github.com/driftless-sync/driftless/sync/internal/embed
            - github.com/driftless-sync/driftless/sync/internal/changestream
            - github.com/driftless-sync/driftless/sync/internal/checkpoint
            - github.com/driftless-sync/driftless/sync/internal/health
            - github.com/driftless-sync/driftless/sync/internal/failure
          deny: [*sync]
        catalog:
          files: ["${base-path}/sync/internal/catalog/**"]
          list-mode: lax
          allow:
            - github.com/driftless-sync/driftless/sync/internal/plan
            - github.com/driftless-sync/driftless/sync/internal/health
          deny: [*sync]
        health:
          files: ["${base-path}/sync/internal/health/**"]
          list-mode: lax
          allow:
            - github.com/driftless-sync/driftless/sync/internal/failure
          deny: [*sync]
        leaves-of-sync:
          files: ["${base-path}/sync/internal/{plan,checkpoint,changestream,verify,embed,failure}/**", "!$test"]
          deny: [*sync]
        plan:
          files: ["${base-path}/sync/internal/plan/**"]
          deny:
            - {pkg: context, desc: plan does no I/O}
            - {pkg: log/slog, desc: plan does no I/O}
            - {pkg: github.com/driftless-sync/driftless/internal/source, desc: plan does no I/O}
        rigs:
          files: ["!${base-path}/internal/dev/**", "!$test"]
          deny:
            - {pkg: github.com/driftless-sync/driftless/internal/dev, desc: only tests and other rigs use the rigs}
        leaves:
          files: ["${base-path}/internal/{braces,clustertime,glob,jsondiff,mongoerr,retry}/**", "!$test"]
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
      - {path: '^sync/internal/catalog/|_test\.go', linters: [forbidigo]}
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
