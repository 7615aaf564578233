site_name: dopa_ext
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
hooks:
  - scripts/site_hooks.py
markdown_extensions:
  - toc:
      permalink: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - getting-started.md
  - Guides:
      - configuration.md
      - own-environment.md
      - own-agent.md
      - check.md
      - experiments.md
      - reports.md
      - policies.md
      - python.md
      - tracking.md
      - plasticity.md
      - offline.md
      - dopamine.md
      - run-folder.md
  - Agents:
      - agents.md
      - agents/dqn.md
      - agents/rainbow.md
      - agents/iqn.md
      - agents/fqf.md
      - agents/redo.md
      - agents/acktr.md
      - agents/other-value-agents.md
      - agents/atari-100k.md
      - agents/continuous-control.md
      - agents/a2c-ppo.md
      - agents/offline-agents.md
      - agents/replay.md
  - Evidence:
      - results.md
      - performance.md
  - Reference:
      - reference/commands.md
      - reference/bindings.md
      - reference/files.md
      - reference/python.md
      - agent-methods.md
  - CHANGELOG.md
  - contributing.md
