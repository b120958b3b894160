; The thread pool, and the loop that runs a model's kernels one after another.
;
; It needs only the operating system, so the same text serves in process and in exported code.
; pool.py adds that system's threads and clock, from the folder `systems`, and the one part that
; depends on the CPU: @relax, the hint that a loop is spinning.
;
; A launch gives each thread a contiguous share of the range, so that a thread meets the same
; data in one kernel after another. A thread that finishes its share takes from the others'.
; The caller works too and waits only for workers that have joined, so a worker that is asleep,
; descheduled or missing delays nothing.

; What a kernel gets as `runtime`.
%Services = type {
  ptr,  ; int32 launch(task, closure, start, stop)
  ptr   ; int32 call_python(description, slots)
}
; What is left of one thread's range. It is padded so that no two share a cache line.
%Share = type { i64, i64, [14 x i64] }  ; next, end
%Step = type { ptr, ptr }               ; entry, slots

@services = internal global %Services { ptr @launch, ptr @call_python }
@python = internal global ptr null      ; void python(description, slots, int32 *status)
@threads = internal global i64 1        ; how many a launch may use, the caller included
@started = internal global i64 0        ; how many workers exist
@busy = internal global i64 0           ; 1 while a caller owns the pool

; The launch in progress. These are written only while no worker is inside.
@task = internal global ptr null, align 128
@closure = internal global ptr null
@team = internal global i64 0           ; the number of shares
@grain = internal global i64 0          ; the fewest iterations to take at once
@failure = internal global i32 0        ; the first status other than 0
@shares = internal global [256 x %Share] zeroinitializer, align 128

@epoch = internal global i64 0, align 128   ; counts up, and is odd while workers may join
@inside = internal global i64 0, align 128  ; workers that have joined
@sleepers = internal global i64 0, align 128

; Sets the number of threads, from 1 to 256, and returns the table of services.
define ptr @refcomp_runtime(i64 %threads, ptr %python) nounwind {
  store atomic i64 %threads, ptr @threads monotonic, align 8
  store ptr %python, ptr @python
  ret ptr @services
}

; A signal's exception is raised as soon as Python code starts, before any `try`, and then ctypes
; returns rubbish. So the status goes through a cell, which starts as callbacks.INTERRUPTED.
define internal i32 @call_python(ptr %description, ptr %slots) nounwind {
entry:
  %cell = alloca i32
  store i32 -2, ptr %cell
  %python = load ptr, ptr @python
  %is_alone = icmp eq ptr %python, null
  br i1 %is_alone, label %alone, label %call
alone:
  ret i32 0  ; exported code has no Python to tell of a bad index
call:
  call void %python(ptr %description, ptr %slots, ptr %cell)
  %status = load i32, ptr %cell
  ret i32 %status
}

; For the child of a fork, which has none of the workers: the next launch starts new ones.
define void @refcomp_after_fork() nounwind {
  store i64 0, ptr @started
  store i64 0, ptr @busy
  store i64 0, ptr @epoch
  store i64 0, ptr @inside
  store i64 0, ptr @sleepers
  ret void
}

; Calls task(closure, from, to) on pieces that cover [start, stop), and returns a status.
define internal i32 @launch(ptr %task, ptr %closure, i64 %start, i64 %stop) nounwind {
entry:
  %count = sub i64 %stop, %start
  %threads = load atomic i64, ptr @threads monotonic, align 8
  %team = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  %several = icmp sgt i64 %team, 1
  br i1 %several, label %claim, label %alone
claim:
  %was_busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %ours = icmp eq i64 %was_busy, 0
  br i1 %ours, label %together, label %alone
alone:
  %own_status = call i32 %task(ptr %closure, i64 %start, i64 %stop)
  ret i32 %own_status
together:
  call void @start_workers(i64 %team)
  store ptr %task, ptr @task
  store ptr %closure, ptr @closure
  store i32 0, ptr @failure
  call void @divide(i64 %start, i64 %count, i64 %team)
  atomicrmw add ptr @epoch, i64 1 seq_cst
  call void @wake_sleepers()
  call void @work(i64 0)
  atomicrmw add ptr @epoch, i64 1 seq_cst
  br label %drain
drain:
  %inside = load atomic i64, ptr @inside seq_cst, align 8
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %done, label %wait
wait:
  call i1 @spin_while(ptr @inside, i64 %inside)
  br label %drain
done:
  %status = load i32, ptr @failure
  store atomic i64 0, ptr @busy release, align 8
  ret i32 %status
}

; Cuts the range into `team` shares, whose lengths differ by at most 1.
define internal void @divide(i64 %start, i64 %count, i64 %team) nounwind {
entry:
  %each = udiv i64 %count, %team
  %spare = urem i64 %count, %team
  %fraction = lshr i64 %each, 5
  %grain = call i64 @llvm.smax.i64(i64 %fraction, i64 1)
  store i64 %grain, ptr @grain
  store i64 %team, ptr @team
  br label %share
share:
  %thread = phi i64 [ 0, %entry ], [ %following, %share ]
  %from = phi i64 [ %start, %entry ], [ %to, %share ]
  %longer = icmp ult i64 %thread, %spare
  %extra = zext i1 %longer to i64
  %length = add i64 %each, %extra
  %to = add i64 %from, %length
  %next_field = getelementptr %Share, ptr @shares, i64 %thread, i32 0
  %end_field = getelementptr %Share, ptr @shares, i64 %thread, i32 1
  store i64 %from, ptr %next_field
  store i64 %to, ptr %end_field
  %following = add i64 %thread, 1
  %more = icmp ult i64 %following, %team
  br i1 %more, label %share, label %done
done:
  ret void
}

; Empties every share, starting with the thread's own.
define internal void @work(i64 %thread) nounwind {
entry:
  %team = load i64, ptr @team
  %wanted = icmp ult i64 %thread, %team
  br i1 %wanted, label %visit, label %done
visit:
  %share = phi i64 [ %thread, %entry ], [ %neighbour, %visit ]
  call void @empty_share(i64 %share)
  %following = add i64 %share, 1
  %neighbour = urem i64 %following, %team
  %around = icmp eq i64 %neighbour, %thread
  br i1 %around, label %done, label %visit
done:
  ret void
}

; Takes a quarter of what is left each time: few pieces at first, and small ones at the end.
define internal void @empty_share(i64 %share) nounwind {
entry:
  %next_field = getelementptr %Share, ptr @shares, i64 %share, i32 0
  %end_field = getelementptr %Share, ptr @shares, i64 %share, i32 1
  %end = load i64, ptr %end_field
  %grain = load i64, ptr @grain
  %task = load ptr, ptr @task
  %closure = load ptr, ptr @closure
  br label %look
look:
  %next = load atomic i64, ptr %next_field monotonic, align 8
  %left = sub i64 %end, %next
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %take, label %done
take:
  %quarter = lshr i64 %left, 2
  %size = call i64 @llvm.smax.i64(i64 %quarter, i64 %grain)
  %from = atomicrmw add ptr %next_field, i64 %size monotonic
  %got = icmp slt i64 %from, %end
  br i1 %got, label %run, label %done
run:
  %reach = add i64 %from, %size
  %to = call i64 @llvm.smin.i64(i64 %reach, i64 %end)
  %status = call i32 %task(ptr %closure, i64 %from, i64 %to)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %look, label %fail
fail:
  cmpxchg ptr @failure, i32 0, i32 %status monotonic monotonic
  br label %done
done:
  ret void
}

; Starts workers until there are team - 1. If the system refuses one, the rest share its work.
; Each has 8 MiB of stack: a kernel keeps buffers there, and musl's default is only 128 KiB.
define internal void @start_workers(i64 %team) nounwind {
entry:
  br label %count
count:
  %started = load i64, ptr @started
  %thread = add i64 %started, 1
  %short = icmp ult i64 %thread, %team
  br i1 %short, label %prepare, label %done
prepare:
  %first = icmp eq i64 %started, 0
  br i1 %first, label %initialise, label %create
initialise:
  call void @prepare_for_threads()
  br label %create
create:
  %argument = inttoptr i64 %thread to ptr
  %created = call i1 @start_thread(ptr @worker, ptr %argument, i64 8388608)
  br i1 %created, label %record, label %done
record:
  store i64 %thread, ptr @started
  br label %count
done:
  ret void
}

; A worker announces itself before it looks at the epoch again, and a caller closes the epoch
; before it counts the workers. So one of the two always sees the other.
define internal ptr @worker(ptr %argument) nounwind {
entry:
  %thread = ptrtoint ptr %argument to i64
  br label %look
look:
  %epoch = load atomic i64, ptr @epoch seq_cst, align 8
  %open = trunc i64 %epoch to i1
  br i1 %open, label %join, label %idle
join:
  atomicrmw add ptr @inside, i64 1 seq_cst
  %now = load atomic i64, ptr @epoch seq_cst, align 8
  %still_open = icmp eq i64 %now, %epoch
  br i1 %still_open, label %help, label %leave
help:
  call void @work(i64 %thread)
  br label %leave
leave:
  atomicrmw sub ptr @inside, i64 1 seq_cst
  br label %idle
idle:
  %changed = call i1 @spin_while(ptr @epoch, i64 %epoch)
  br i1 %changed, label %look, label %sleep
sleep:
  call void @sleep_through(i64 %epoch)
  br label %look
}

; Spins for about half a millisecond at most, and says whether the word changed. Now and then it
; offers its CPU, in case the thread that it waits for has none.
define internal i1 @spin_while(ptr %word, i64 %value) nounwind {
entry:
  br label %look
look:
  %spins = phi i64 [ 0, %entry ], [ %following, %pause ], [ %following, %yield ]
  %now = load atomic i64, ptr %word monotonic, align 8
  %changed = icmp ne i64 %now, %value
  %tired = icmp eq i64 %spins, 16384
  %stop = or i1 %changed, %tired
  br i1 %stop, label %done, label %pause
pause:
  call void @relax()
  %following = add i64 %spins, 1
  %phase = and i64 %following, 255
  %polite = icmp eq i64 %phase, 0
  br i1 %polite, label %yield, label %look
yield:
  call void @offer_cpu()
  br label %look
done:
  ret i1 %changed
}

; Sleeps until woken, unless the epoch has already moved on.
define internal void @sleep_through(i64 %epoch) nounwind {
entry:
  call void @lock()
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  %now = load atomic i64, ptr @epoch seq_cst, align 8
  %same = icmp eq i64 %now, %epoch
  br i1 %same, label %wait, label %done
wait:
  call void @wait_for_wakeup()
  br label %done
done:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call void @unlock()
  ret void
}

define internal void @wake_sleepers() nounwind {
entry:
  %sleepers = load atomic i64, ptr @sleepers seq_cst, align 8
  %none = icmp eq i64 %sleepers, 0
  br i1 %none, label %done, label %wake
wake:
  ; Once the mutex has been free, whoever was counted is really waiting.
  call void @lock()
  call void @unlock()
  call void @wake_all()
  br label %done
done:
  ret void
}

; Runs steps in order until one fails, and returns its status, or 0. `reached` gets the number
; of steps that succeeded. Unless `times` is null, it gets count + 1 readings of `clock`, each a
; struct timespec: one before each step, and one at the end.
define i32 @refcomp_run_steps(ptr %steps, i64 %count, ptr %reached, ptr %times, i32 %clock) nounwind {
entry:
  %timed = icmp ne ptr %times, null
  br label %next
next:
  %step = phi i64 [ 0, %entry ], [ %following, %run ]
  br i1 %timed, label %time, label %test
time:
  %reading = getelementptr { i64, i64 }, ptr %times, i64 %step
  call void @read_clock(i32 %clock, ptr %reading)
  br label %test
test:
  %more = icmp slt i64 %step, %count
  br i1 %more, label %run, label %done
run:
  %entry_field = getelementptr %Step, ptr %steps, i64 %step, i32 0
  %slots_field = getelementptr %Step, ptr %steps, i64 %step, i32 1
  %kernel = load ptr, ptr %entry_field
  %slots = load ptr, ptr %slots_field
  %status = call i32 %kernel(ptr %slots, ptr @services)
  %following = add i64 %step, 1
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %next, label %done
done:
  %result = phi i32 [ 0, %test ], [ %status, %run ]
  store i64 %step, ptr %reached
  ret i32 %result
}
