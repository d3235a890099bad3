# `make docs` builds this. docs/hooks.py takes the navigation from the README's tables.
site_name: thetahat
site_description: Estimate probability models from data
site_dir: build/site
strict: true
hooks: [docs/hooks.py]
watch: [README.md, CHANGELOG.md, examples, src]

theme:
  name: material
  font: false  # so that the site loads nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/hooks.py]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}  # for entries such as "p, q:"
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            filters: ["!^_", "!^intervals$"]  # reference.md has that word only as an argument
            merge_init_into_class: true
            separate_signature: true
            show_overloads: false
            show_bases: false
            show_root_heading: true
            show_source: false
