; What exported code adds to pool.ll, having no Python beside it: one entry, and the settings that
; pool.py would make. A change to the entry's meaning takes a new name, since packages keep theirs.

@owner = internal global i32 0          ; the process that the pool's state belongs to
@claimant = internal global i32 0       ; the last process that began to set the pool up
@usual_threads = internal global i64 1

@variable = private constant [20 x i8] c"REFCOMP_NUM_THREADS\00"
@quota_path = private constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@quota_form = private constant [8 x i8] c"%ld %ld\00"
@for_reading = private constant [2 x i8] c"r\00"

declare i32 @getpid()
declare ptr @getenv(ptr)
declare i64 @strtol(ptr, ptr, i32)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)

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
  %process = call i32 @getpid()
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
  call i32 @sched_yield()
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
  %mask = alloca <16 x i64>
  %text = call ptr @getenv(ptr @variable)
  %unset = icmp eq ptr %text, null
  br i1 %unset, label %count, label %read
read:
  %setting = call i64 @strtol(ptr %text, ptr null, i32 10)
  %usable = icmp sgt i64 %setting, 0
  br i1 %usable, label %given, label %count
given:
  ret i64 %setting
count:
  store <16 x i64> zeroinitializer, ptr %mask
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %mask)
  %words = load <16 x i64>, ptr %mask
  %bits = call <16 x i64> @llvm.ctpop.v16i64(<16 x i64> %words)
  %visible = call i64 @llvm.vector.reduce.add.v16i64(<16 x i64> %bits)
  %paid_for = call i64 @cpu_quota()
  %fewer = call i64 @llvm.smin.i64(i64 %visible, i64 %paid_for)
  %threads = call i64 @llvm.smax.i64(i64 %fewer, i64 1)
  ret i64 %threads
}

; How many CPUs' worth of time a container is given, or 256 if there is no limit.
define internal i64 @cpu_quota() nounwind {
entry:
  %quota_cell = alloca i64
  %period_cell = alloca i64
  %file = call ptr @fopen(ptr @quota_path, ptr @for_reading)
  %absent = icmp eq ptr %file, null
  br i1 %absent, label %unlimited, label %read
read:
  %fields = call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @quota_form, ptr %quota_cell, ptr %period_cell)
  call i32 @fclose(ptr %file)
  %both = icmp eq i32 %fields, 2
  br i1 %both, label %divide, label %unlimited
divide:
  %quota = load i64, ptr %quota_cell
  %period = load i64, ptr %period_cell
  %below = sub i64 %quota, 1
  %whole = udiv i64 %below, %period
  %rounded_up = add i64 %whole, 1
  ret i64 %rounded_up
unlimited:
  ret i64 256
}
