; What standalone.ll needs of Linux.

@quota_path = private constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@quota_form = private constant [8 x i8] c"%ld %ld\00"
@for_reading = private constant [2 x i8] c"r\00"

declare i32 @getpid()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)

define internal i32 @process_number() nounwind {
  %process = call i32 @getpid()
  ret i32 %process
}

define internal i64 @usable_cpus() nounwind {
  %mask = alloca <16 x i64>
  store <16 x i64> zeroinitializer, ptr %mask
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %mask)
  %words = load <16 x i64>, ptr %mask
  %bits = call <16 x i64> @llvm.ctpop.v16i64(<16 x i64> %words)
  %visible = call i64 @llvm.vector.reduce.add.v16i64(<16 x i64> %bits)
  %paid_for = call i64 @cpu_quota()
  %fewer = call i64 @llvm.smin.i64(i64 %visible, i64 %paid_for)
  ret i64 %fewer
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
