; What standalone.ll needs of macOS.

declare i32 @getpid()
declare i64 @sysconf(i32)

define internal i32 @process_number() nounwind {
  %process = call i32 @getpid()
  ret i32 %process
}

define internal i64 @usable_cpus() nounwind {
  %count = call i64 @sysconf(i32 58)  ; _SC_NPROCESSORS_ONLN
  ret i64 %count
}
