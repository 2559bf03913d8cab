kg_test(Kernels SOURCES ScheduleTest.cpp LINKS KGKernels KGTestHelpers)
