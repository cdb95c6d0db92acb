# Joins the viewer's modules into page.html and svg.js in the current folder, so that the build
# needs no Node. The modules end up in one scope: their top-level names must differ, and they may
# only use `import { a, b } from './file.js';` and `export` before a declaration.

cmake_minimum_required(VERSION 3.21)
set(viewer ${CMAKE_CURRENT_LIST_DIR})

# Appends the module to `script`, after what it imports, unless it is already in `added`.
function(add_module name)
  if(NOT name IN_LIST added)
    list(APPEND added ${name})
    file(READ ${viewer}/${name} text)
    string(REGEX MATCHALL "\nimport [^;]*'" imports "${text}")
    foreach(import ${imports})
      string(REGEX REPLACE ".*'\\./(.*)'" "\\1" imported "${import}")
      add_module(${imported})
    endforeach()
    string(REGEX REPLACE "\nimport [^;]*;" "" text "${text}")
    string(REPLACE "\nexport " "\n" text "${text}")
    set(script "${script}${text}" PARENT_SCOPE)
    set(added ${added} PARENT_SCOPE)
  endif()
endfunction()

function(bundle entry out)
  add_module(${entry})
  set(${out} "${script}" PARENT_SCOPE)
endfunction()

bundle(svg.js svg_script)
file(WRITE svg.js "'use strict';\n{\n${svg_script}}\n")

bundle(main.js page_script)
file(READ ${viewer}/style.css style)
file(READ ${viewer}/page.html page)
string(REPLACE "<link rel=\"stylesheet\" href=\"style.css\">" "<style>\n${style}</style>" page "${page}")
string(REPLACE " src=\"main.js\">" ">\n${page_script}" page "${page}")
file(WRITE page.html "${page}")
