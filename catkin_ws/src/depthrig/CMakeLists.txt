cmake_minimum_required(VERSION 3.12)
project(depthrig NONE)

find_package(catkin REQUIRED)
catkin_python_setup()
catkin_package()

file(GLOB nodes RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS nodes/*)
catkin_install_python(PROGRAMS ${nodes} DESTINATION ${CATKIN_PACKAGE_BIN_DESTINATION})

# `launch` is a link to the top of the repository; install what it points to.
get_filename_component(launch launch REALPATH)
install(DIRECTORY ${launch} DESTINATION ${CATKIN_PACKAGE_SHARE_DESTINATION})
