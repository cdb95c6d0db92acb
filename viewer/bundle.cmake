# Joins the viewer's modules into page.html and svg.js in the current folder, so that the build
# needs no Node. The modules end up in one scope: their top-level names must differ, and they may
# only use `import { a, b } from './file.js';` and `export` before a declaration.

cmake_minimum_required(VERSION 3.21)
set(viewer ${CMAKE_CURRENT_LIST_DIR})
set(profile ${viewer}/../src/profile)

# Two modules are made from C headers, so that the page and the command cannot disagree.
function(read_measures out)
  file(READ ${profile}/measures.h text)
  string(REGEX REPLACE "\n#[^\n]*|\nstruct sides {[^}]*};" "" text "${text}")
  string(REGEX REPLACE "static inline [a-z]+" "function" text "${text}")
  string(REGEX REPLACE "(double|bool|struct sides) ([a-z_]+( =|[,)]))" "\\2" text "${text}")
  set(${out} "const { abs: fabs, log, max: fmax, sqrt } = Math;\n${text}" PARENT_SCOPE)
endfunction()

function(read_palette out)
  file(STRINGS ${profile}/palette.h rows REGEX "\\[COLOUR_")
  foreach(row ${rows})
    string(REGEX MATCH "COLOUR_([A-Z]+).*{(.*)}" row "${row}")
    string(TOLOWER ${CMAKE_MATCH_1} key)
    string(APPEND entries "  ${key}: [${CMAKE_MATCH_2}],\n")
  endforeach()
  set(${out} "const PALETTE = {\n${entries}};\n" PARENT_SCOPE)
endfunction()

# Appends the module to `script`, after what it imports, unless it is already in `added`.
function(add_module name)
  if(NOT name IN_LIST added)
    list(APPEND added ${name})
    if(name STREQUAL measures.js)
      read_measures(text)
    elseif(name STREQUAL palette.js)
      read_palette(text)
    else()
      file(READ ${viewer}/${name} text)
    endif()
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
