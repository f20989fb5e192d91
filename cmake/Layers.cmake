# Compiler settings, and the helpers with which each folder of src/ declares itself.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE VB_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wundef -Wvla -Wformat=2 -Wpointer-arith
  -Wstrict-prototypes -Wmissing-prototypes -Wwrite-strings)
if(VERBENA_ASSERTIONS OR VERBENA_SANITIZE OR VERBENA_FUZZ)
  add_compile_definitions(VB_ASSERTIONS)
endif()
if(VERBENA_WERROR)
  add_compile_options(-Werror)
endif()
if(VERBENA_SANITIZE)
  add_compile_options(-fsanitize=${VERBENA_SANITIZE} -fno-sanitize-recover=all
    -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${VERBENA_SANITIZE})
endif()

# Adds every folder under DIR that has a CMakeLists.txt.
function(vb_add_subdirectories dir)
  file(GLOB_RECURSE lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${dir}/CMakeLists.txt)
  foreach(list IN LISTS lists)
    get_filename_component(folder ${list} DIRECTORY)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# vb_layer(NAME [RECURSE] [OBJECT] [USES library...]) makes the library vb_NAME from the current
# folder, and with RECURSE from those under it too.
#
# src/ is on nobody's include path. Each layer has a tree of links to its own headers instead, which
# it passes on to those that use it. So a header of a higher layer is simply not found.
function(vb_layer name)
  cmake_parse_arguments(arg "RECURSE;OBJECT" "" "USES" ${ARGN})
  set(glob GLOB)
  set(scope PUBLIC)
  if(arg_RECURSE)
    set(glob GLOB_RECURSE)
  endif()
  file(${glob} sources CONFIGURE_DEPENDS *.c)
  if(NOT sources)
    add_library(vb_${name} INTERFACE)
    set(scope INTERFACE)
  elseif(arg_OBJECT)
    add_library(vb_${name} OBJECT ${sources})
  else()
    add_library(vb_${name} STATIC ${sources})
  endif()
  target_link_libraries(vb_${name} ${scope} ${arg_USES})

  file(${glob} headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src *.h)
  set(tree ${CMAKE_CURRENT_BINARY_DIR}/headers)
  file(REMOVE_RECURSE ${tree})
  foreach(header IN LISTS headers)
    get_filename_component(folder ${tree}/${header} DIRECTORY)
    file(MAKE_DIRECTORY ${folder})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${header} ${tree}/${header} SYMBOLIC)
  endforeach()
  target_include_directories(vb_${name} ${scope} ${tree})
endfunction()

# vb_optimise_together(TARGET): a posted request passes through many small functions in several
# layers, and calls between them would take a third of its time. The library is therefore
# optimised as a whole. Everything else links the same objects in the ordinary, quicker way.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND NOT VERBENA_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  set(VB_WHOLE_PROGRAM ON)
  add_link_options($<$<NOT:$<BOOL:$<TARGET_PROPERTY:VB_LINK_WHOLE>>>:-fno-lto>)
endif()
function(vb_optimise_together target)
  if(VB_WHOLE_PROGRAM)
    target_compile_options(${target} PRIVATE -flto -ffat-lto-objects)
    target_link_options(${target} PRIVATE -flto=auto)
    set_target_properties(${target} PROPERTIES VB_LINK_WHOLE ON)
  endif()
endfunction()
