# Tests in C, on the simulator. Each test_*.c is one program.

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} support.c)
  target_link_libraries(${name} PRIVATE
    cudaretry cudaretry_sim_driver cudaretry_sim_cublas cudaretry_sim_cufft Threads::Threads)
  add_test(NAME ${name} COMMAND ${name})
  # The folder goes first, so that a real driver on the library path is never taken.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:cudaretry_sim_driver>:$ENV{LD_LIBRARY_PATH}")
endforeach()

# The pure parts of the guard's planning need no guard. tests/spill/test_replay.py runs `replay`.
set(plan ${PROJECT_SOURCE_DIR}/guard/spill/plan)
add_library(pure_plan STATIC
  ${plan}/forecast.c ${plan}/pacing.c ${plan}/planner.c ${plan}/ranking.c
  ${plan}/slowness.c ${plan}/trace.c)
target_include_directories(pure_plan PUBLIC ${PROJECT_SOURCE_DIR}/guard)
add_executable(replay replay.c)
foreach(program test_pacing test_planner test_slowness test_trace replay)
  target_link_libraries(${program} PRIVATE pure_plan)
endforeach()
target_sources(test_planner PRIVATE planning.c)
target_sources(test_trace PRIVATE planning.c)

target_sources(test_faults PRIVATE host_faults.c workload.c)
target_link_libraries(test_faults PRIVATE ${CMAKE_DL_LIBS})
# Its runs have one working thread, and ThreadSanitizer sleeps for a second as each exits.
if(CUDARETRY_SANITIZE MATCHES thread)
  set_tests_properties(test_faults PROPERTIES DISABLED ON)
endif()
# Under emulation its thousands of runs take minutes.
if(CMAKE_CROSSCOMPILING)
  set_tests_properties(test_faults PROPERTIES DISABLED ON)
endif()

target_link_libraries(test_auditor PRIVATE ${CMAKE_DL_LIBS})
if(TARGET cudaretry_auditor)
  # Under qemu the variable is for the emulated program alone.
  set(audit "$<$<BOOL:${CMAKE_CROSSCOMPILING}>:QEMU_SET_ENV=>LD_AUDIT=$<TARGET_FILE:cudaretry_auditor>")
  set_property(TEST test_auditor APPEND PROPERTY ENVIRONMENT ${audit} CUDARETRY_SHARE=off)
else()
  set_tests_properties(test_auditor PROPERTIES DISABLED ON)
endif()

# The guard knows PyTorch's libraries by their file names. Each of these needs the one before.
set(stand_in ${CMAKE_CURRENT_SOURCE_DIR}/../guard/torch_stand_in)
set(needed Threads::Threads)
foreach(name c10 c10_cuda torch_cuda)
  add_library(${name} SHARED ${stand_in}/${name}.c)
  set_target_properties(${name} PROPERTIES C_VISIBILITY_PRESET default)
  target_include_directories(${name} PUBLIC ${stand_in})
  target_link_libraries(${name} PUBLIC ${needed})
  set(needed ${name})
endforeach()
target_sources(c10_cuda PRIVATE ${stand_in}/../stand_in.c)

# The sanitizers do not work under an auditor, so these programs find the guard in a folder of links.
add_executable(spill_model spill_model.c)
target_link_libraries(spill_model PRIVATE cudaretry_sim_driver Threads::Threads)
add_executable(paging_model paging_model.c)
target_link_libraries(paging_model PRIVATE cudaretry_sim_driver torch_cuda Threads::Threads
  ${CMAKE_DL_LIBS})
add_dependencies(paging_model spill_model)
set(links ${CMAKE_CURRENT_BINARY_DIR}/guarded)
add_custom_command(TARGET spill_model POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E make_directory ${links}
  COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:cudaretry_guard> ${links}/libcuda.so.1
  COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:cudaretry_sim_driver>
    ${links}/$<TARGET_FILE_NAME:cudaretry_driver_alias>)
foreach(seed 1 2)
  add_test(NAME spill_model_${seed} COMMAND spill_model ${seed} 600)
  add_test(NAME paging_model_${seed} COMMAND paging_model ${seed} 150)
  set_property(TEST spill_model_${seed} paging_model_${seed} PROPERTY ENVIRONMENT
    LD_LIBRARY_PATH=${links}:$<TARGET_FILE_DIR:cudaretry> CUDASIM_LIBRARIES=
    CUDARETRY_SPILL=256M CUDARETRY_SHARE=off CUDARETRY_RECLAIM_TIMEOUT=30)
  set_property(TEST spill_model_${seed} APPEND PROPERTY ENVIRONMENT CUDASIM_MEMORY=336M)
  set_property(TEST paging_model_${seed} APPEND PROPERTY ENVIRONMENT CUDASIM_MEMORY=416M)
endforeach()

# The rules for loans and turns need neither the library nor a driver.
set(peers ${PROJECT_SOURCE_DIR}/src/peers)
add_executable(loan_model loan_model.c ${peers}/decide.c ${peers}/account.c)
add_executable(loan_cost loan_cost.c ${peers}/decide.c)
add_executable(turn_model turn_model.c ${peers}/decide.c ${peers}/turn_order.c)
foreach(program loan_model loan_cost turn_model)
  target_include_directories(${program} PRIVATE
    ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
endforeach()
add_test(NAME loan_model COMMAND loan_model 0 500)
add_test(NAME turn_model COMMAND turn_model 0 50)
