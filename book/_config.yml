title: Tokens per Second
author: the Tokens per Second authors
copyright: 2026, the Tokens per Second authors
only_build_toc_files: true

execute:
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath]

html:
  use_multitoc_numbering: false
  favicon: _static/icon.svg

sphinx:
  config:
    # The notebooks are staged as Markdown, so the extensions that launch or fold them can go.
    extensions:
      [myst_nb, jupyter_book, sphinx_book_theme, sphinx_comments, sphinx_copybutton,
       sphinx_external_toc]
    html_context: {default_mode: auto}
    html_copy_source: false
    html_show_sourcelink: false
    html_use_index: false
    mathjax_path: mathjax.js
    myst_heading_anchors: 3
    myst_update_mathjax: false
    # Dashes stay as typed: "--set" is an option.
    smartquotes_action: q
    html_theme_options:
      # Without this the phone's menu button is dead and the desktop has two search bars.
      navbar_persistent: []
      home_page_in_toc: true
      use_download_button: false
      use_fullscreen_button: false
      search_bar_text: Search the book
      toc_title: On this page
      footer_content_items: [copyright.html, extra-footer.html]
      extra_footer: >-
        <p>Text and code are under the MIT licence. Each dataset keeps its own licence and credit,
        given in the data appendix.</p>
