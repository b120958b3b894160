; The machine that runs a Plan. bytecode.py describes it, and writes its instructions.

%Instruction = type { i32, i32, i32, i32 }  ; the operation, and the registers a, b and c

; Runs from the instruction that register 0 names until one stops, and leaves that one's number in
; register 0. The result is the status of a kernel that failed there, or else 0.
define i32 @refcomp_execute(ptr %instructions, ptr %registers, ptr %runtime) nounwind {
entry:
  %first = load i64, ptr %registers
  br label %fetch
fetch:
  %counter = phi i64 [ %first, %entry ], [ %following, %next ], [ %destination, %jump ]
  %following = add i64 %counter, 1
  %place = getelementptr %Instruction, ptr %instructions, i64 %counter
  %instruction = load %Instruction, ptr %place
  %operation = extractvalue %Instruction %instruction, 0
  %a_number = extractvalue %Instruction %instruction, 1
  %b_number = extractvalue %Instruction %instruction, 2
  %c_number = extractvalue %Instruction %instruction, 3
  %a_register = getelementptr i64, ptr %registers, i32 %a_number
  %b_register = getelementptr i64, ptr %registers, i32 %b_number
  %c_register = getelementptr i64, ptr %registers, i32 %c_number
  %a = load i64, ptr %a_register
  %a_is_zero = icmp eq i64 %a, 0
  %a_address = inttoptr i64 %a to ptr
  switch i32 %operation, label %operands [ i32 0, label %stop  i32 1, label %call  i32 2, label %unless ]
call:  ; the kernel a, on the slots from register b on
  br i1 %a_is_zero, label %stop, label %launch
launch:
  %status = call i32 %a_address(ptr %b_register, ptr %runtime)
  %is_fine = icmp eq i32 %status, 0
  br i1 %is_fine, label %next, label %stop
stop:
  %result = phi i32 [ 0, %fetch ], [ 0, %call ], [ %status, %launch ]
  store i64 %counter, ptr %registers
  ret i32 %result
unless:  ; if a is 0, go to the instruction whose number stands in the place of b
  br i1 %a_is_zero, label %jump, label %next
jump:
  %destination = zext i32 %b_number to i64
  br label %fetch
operands:
  %b = load i64, ptr %b_register
  %c = load i64, ptr %c_register
  %b_address = inttoptr i64 %b to ptr
  switch i32 %operation, label %arithmetic [ i32 3, label %load  i32 4, label %copy ]
load:
  %element = load i64, ptr %b_address, align 1
  store i64 %element, ptr %a_register
  br label %next
copy:
  call void @llvm.memcpy.p0.p0.i64(ptr %a_address, ptr %b_address, i64 %c, i1 false)
  br label %next
arithmetic:
  %value = call i64 @arithmetic(i32 %operation, i64 %b, i64 %c)
  store i64 %value, ptr %a_register
  br label %next
next:
  br label %fetch
}

define internal i64 @arithmetic(i32 %operation, i64 %x, i64 %y) nounwind {
entry:
  switch i32 %operation, label %xor [
    i32 5, label %add  i32 6, label %sub  i32 7, label %mul  i32 8, label %divide
    i32 9, label %divide  i32 10, label %min  i32 11, label %max  i32 12, label %lt
    i32 13, label %eq  i32 14, label %and  i32 15, label %or
  ]
add:
  %sum = call i64 @llvm.sadd.sat.i64(i64 %x, i64 %y)
  ret i64 %sum
sub:
  %difference = call i64 @llvm.ssub.sat.i64(i64 %x, i64 %y)
  ret i64 %difference
mul:
  %product = call i64 @llvm.smul.fix.sat.i64(i64 %x, i64 %y, i32 0)
  ret i64 %product
divide:  ; the CPU traps on a divisor of 0, and may on one of -1
  switch i64 %y, label %quotient [ i64 0, label %mul  i64 -1, label %mul ]
quotient:
  %truncated = sdiv i64 %x, %y
  %rest = srem i64 %x, %y
  %signs = xor i64 %rest, %y
  %is_inexact = icmp ne i64 %rest, 0
  %is_negative = icmp slt i64 %signs, 0
  %floors = icmp eq i32 %operation, 8
  %went_up = and i1 %is_inexact, %is_negative
  %is_over = and i1 %went_up, %floors
  %excess = zext i1 %is_over to i64
  %rounded = sub i64 %truncated, %excess
  ret i64 %rounded
min:
  %smaller = call i64 @llvm.smin.i64(i64 %x, i64 %y)
  ret i64 %smaller
max:
  %larger = call i64 @llvm.smax.i64(i64 %x, i64 %y)
  ret i64 %larger
lt:
  %is_less = icmp slt i64 %x, %y
  %less = zext i1 %is_less to i64
  ret i64 %less
eq:
  %is_equal = icmp eq i64 %x, %y
  %equal = zext i1 %is_equal to i64
  ret i64 %equal
and:
  %both = and i64 %x, %y
  ret i64 %both
or:
  %either = or i64 %x, %y
  ret i64 %either
xor:
  %one = xor i64 %x, %y
  ret i64 %one
}
