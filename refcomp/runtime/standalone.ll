; What exported code adds to pool.ll, having no Python beside it: one entry, and the settings that
; pool.py would make. A change to the entry's meaning takes a new name, since packages keep theirs.

@owner = internal global i32 0          ; the process that the pool's state belongs to
@claimant = internal global i32 0       ; the last process that began to set the pool up
@usual_threads = internal global i64 1

@variable = private constant [20 x i8] c"REFCOMP_NUM_THREADS\00"

declare ptr @getenv(ptr)
declare i64 @strtoll(ptr, ptr, i32)

; `refcomp_run_steps` on `threads` threads, or for 0 on the usual number. It is weak so that
; objects which are linked together share one pool.
define weak i32 @refcomp_run_v1(ptr %steps, i64 %count, ptr %reached, ptr %times, i32 %clock, i64 %threads) nounwind {
  call void @adopt_process()
  %usual = load i64, ptr @usual_threads
  %unsaid = icmp slt i64 %threads, 1
  %wanted = select i1 %unsaid, i64 %usual, i64 %threads
  %allowed = call i64 @llvm.smin.i64(i64 %wanted, i64 256)
  call ptr @refcomp_runtime(i64 %allowed, ptr null)
  %status = call i32 @refcomp_run_steps(ptr %steps, i64 %count, ptr %reached, ptr %times, i32 %clock)
  ret i32 %status
}

; Sets the pool up on the first call, and again in the child of a fork. One thread does so, and
; the others wait.
define internal void @adopt_process() nounwind {
entry:
  %process = call i32 @process_number()
  br label %look
look:
  %owner = load atomic i32, ptr @owner acquire, align 4
  %ready = icmp eq i32 %owner, %process
  br i1 %ready, label %done, label %claim
claim:
  %before = atomicrmw xchg ptr @claimant, i32 %process acquire
  %taken = icmp eq i32 %before, %process
  br i1 %taken, label %wait, label %set_up
wait:
  call void @offer_cpu()
  br label %look
set_up:
  call void @refcomp_after_fork()
  %threads = call i64 @count_threads()
  store i64 %threads, ptr @usual_threads
  store atomic i32 %process, ptr @owner release, align 4
  br label %done
done:
  ret void
}

; REFCOMP_NUM_THREADS if it is a positive number, and else the CPUs that this process may use.
define internal i64 @count_threads() nounwind {
entry:
  %text = call ptr @getenv(ptr @variable)
  %unset = icmp eq ptr %text, null
  br i1 %unset, label %count, label %read
read:
  %setting = call i64 @strtoll(ptr %text, ptr null, i32 10)
  %usable = icmp sgt i64 %setting, 0
  br i1 %usable, label %given, label %count
given:
  ret i64 %setting
count:
  %cpus = call i64 @usable_cpus()
  %threads = call i64 @llvm.smax.i64(i64 %cpus, i64 1)
  ret i64 %threads
}
