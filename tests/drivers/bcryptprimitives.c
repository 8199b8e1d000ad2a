// The one function of Windows 10's bcryptprimitives.dll that Rust's library needs. Wine 8 lacks the file.
#include <windows.h>
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T count) { return RtlGenRandom(bytes, count); }
