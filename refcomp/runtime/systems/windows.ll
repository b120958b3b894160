; What pool.ll needs of Windows, all from kernel32. A lock and a condition start as zero.

@mutex = internal global ptr null
@wakeup = internal global ptr null

declare i32 @GetModuleHandleExA(i32, ptr, ptr)
declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @CloseHandle(ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeAllConditionVariable(ptr)
declare i32 @SwitchToThread()
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)

; Workers outlive a FreeLibrary, so the DLL that holds this code, if any, must too.
define internal void @prepare_for_threads() nounwind {
  %module = alloca ptr
  call i32 @GetModuleHandleExA(i32 5, ptr @mutex, ptr %module)  ; PIN | FROM_ADDRESS
  ret void
}

define internal i1 @start_thread(ptr %function, ptr %argument, i64 %stack_bytes) nounwind {
entry:
  ; 65536 is STACK_SIZE_PARAM_IS_A_RESERVATION
  %handle = call ptr @CreateThread(ptr null, i64 %stack_bytes, ptr %function, ptr %argument, i32 65536, ptr null)
  %created = icmp ne ptr %handle, null
  br i1 %created, label %detach, label %done
detach:
  call i32 @CloseHandle(ptr %handle)
  br label %done
done:
  ret i1 %created
}

define internal void @lock() nounwind {
  call void @AcquireSRWLockExclusive(ptr @mutex)
  ret void
}

define internal void @unlock() nounwind {
  call void @ReleaseSRWLockExclusive(ptr @mutex)
  ret void
}

define internal void @wait_for_wakeup() nounwind {
  call i32 @SleepConditionVariableSRW(ptr @wakeup, ptr @mutex, i32 -1, i32 0)  ; -1 is INFINITE
  ret void
}

define internal void @wake_all() nounwind {
  call void @WakeAllConditionVariable(ptr @wakeup)
  ret void
}

define internal void @offer_cpu() nounwind {
  call i32 @SwitchToThread()
  ret void
}

; There is one clock, whatever `clock` says.
define internal void @read_clock(i32 %clock, ptr %reading) nounwind {
  %nanoseconds_field = getelementptr i64, ptr %reading, i64 1
  call i32 @QueryPerformanceCounter(ptr %reading)
  call i32 @QueryPerformanceFrequency(ptr %nanoseconds_field)
  %ticks = load i64, ptr %reading
  %rate = load i64, ptr %nanoseconds_field
  %seconds = udiv i64 %ticks, %rate
  %rest = urem i64 %ticks, %rate
  %scaled = mul i64 %rest, 1000000000
  %nanoseconds = udiv i64 %scaled, %rate
  store i64 %seconds, ptr %reading
  store i64 %nanoseconds, ptr %nanoseconds_field
  ret void
}
