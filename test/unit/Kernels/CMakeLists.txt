kg_test(Kernels SOURCES ScheduleTest.cpp SelectorTest.cpp LINKS KGKernels KGTestHelpers)
