title: Inside fit()
author: the Inside fit() contributors
copyright: ""
only_build_toc_files: true
# only_build_toc_files does not see dot-folders, and must never be all that keeps a solution out.
exclude_patterns: [".*", _build, autograder, benchmarks, demo-course, dist, exercises, solutions, tests]

execute:
  execute_notebooks: cache
  cache: _build/.jupyter_cache
  timeout: 600
  run_in_temp: true
  stderr_output: remove

parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath]

sphinx:
  local_extensions:
    book_site: book
  config:
    language: en
    html_math_renderer: mathml
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_show_copyright: false
    html_theme_options:
      home_page_in_toc: true
      navbar_persistent: []
      search_bar_text: Search the book
      show_toc_level: 1
      use_fullscreen_button: false
    myst_heading_anchors: 3
    nb_execution_show_tb: true
    nb_merge_streams: true
    nb_render_markdown_format: myst
