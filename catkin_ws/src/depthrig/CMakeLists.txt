cmake_minimum_required(VERSION 3.12)
project(depthrig NONE)

find_package(catkin REQUIRED)
catkin_python_setup()
catkin_package()
catkin_add_env_hooks(50.depthrig SHELLS sh DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/env-hooks)

file(GLOB nodes RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS nodes/*)
# catkin would install the nodes to run under whichever Python is on PATH, which lacks the dependencies.
foreach(node ${nodes})
  file(READ ${node} text)
  string(REPLACE "/usr/bin/env python3" "${PYTHON_EXECUTABLE}" text "${text}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${node} "${text}")
  catkin_install_python(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/${node} DESTINATION ${CATKIN_PACKAGE_BIN_DESTINATION})
endforeach()

# `launch` is a link to the top of the repository; install what it points to.
get_filename_component(launch launch REALPATH)
install(DIRECTORY ${launch} DESTINATION ${CATKIN_PACKAGE_SHARE_DESTINATION})
