kg_test(Kernels SOURCES BuilderTest.cpp ScheduleTest.cpp SelectorTest.cpp
        LINKS KGDriver KGEmulator KGTestHelpers)
