; What pool.ll needs of Linux and macOS: pthreads, and a clock.
; No C library's mutex, condition or attributes take more than 128 bytes.

@mutex = internal global [128 x i8] zeroinitializer, align 16
@wakeup = internal global [128 x i8] zeroinitializer, align 16

declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i32 @clock_gettime(i32, ptr)

define internal void @prepare_for_threads() nounwind {
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wakeup, ptr null)
  ret void
}

define internal i1 @start_thread(ptr %function, ptr %argument, i64 %stack_bytes) nounwind {
entry:
  %handle = alloca i64
  %attributes = alloca [128 x i8], align 16
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 %stack_bytes)
  %error = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr %function, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %created = icmp eq i32 %error, 0
  br i1 %created, label %detach, label %done
detach:
  %identity = load i64, ptr %handle
  call i32 @pthread_detach(i64 %identity)
  br label %done
done:
  ret i1 %created
}

define internal void @lock() nounwind {
  call i32 @pthread_mutex_lock(ptr @mutex)
  ret void
}

define internal void @unlock() nounwind {
  call i32 @pthread_mutex_unlock(ptr @mutex)
  ret void
}

define internal void @wait_for_wakeup() nounwind {
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  ret void
}

define internal void @wake_all() nounwind {
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  ret void
}

define internal void @offer_cpu() nounwind {
  call i32 @sched_yield()
  ret void
}

define internal void @read_clock(i32 %clock, ptr %reading) nounwind {
  call i32 @clock_gettime(i32 %clock, ptr %reading)
  ret void
}
