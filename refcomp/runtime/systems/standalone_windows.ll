; What standalone.ll needs of Windows.

declare i32 @GetActiveProcessorCount(i16)

; Nothing forks, so any number but 0 will do.
define internal i32 @process_number() nounwind {
  ret i32 1
}

define internal i64 @usable_cpus() nounwind {
  %count = call i32 @GetActiveProcessorCount(i16 -1)  ; ALL_PROCESSOR_GROUPS
  %wide = zext i32 %count to i64
  ret i64 %wide
}
