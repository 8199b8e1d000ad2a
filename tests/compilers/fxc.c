// Compiles HLSL files as wgpu does on DX12, with FXC: fxc.exe PATH/d3dcompiler_47.dll FILE...
// It prints each file's milliseconds, and exits 1 if any is refused.
#define COBJMACROS
#include <d3dcompiler.h>
#include <stdio.h>

int main(int count, char **words) {
    pD3DCompile compile = (pD3DCompile)GetProcAddress(LoadLibraryA(words[1]), "D3DCompile");
    if (!compile) return fprintf(stderr, "%s cannot be loaded\n", words[1]), 2;
    static char text[1 << 22];
    int has_failed = 0;
    for (int index = 2; index < count; index++) {
        FILE *file = fopen(words[index], "rb");
        if (!file) return perror(words[index]), 2;
        size_t length = fread(text, 1, sizeof text, file);
        fclose(file);
        ID3DBlob *code = NULL, *errors = NULL;
        DWORD start = GetTickCount();
        HRESULT result = compile(text, length, words[index], NULL, NULL, "main", "cs_5_1", D3DCOMPILE_ENABLE_STRICTNESS, 0, &code, &errors);
        printf("%6lu ms %s\n", GetTickCount() - start, words[index]);
        if (FAILED(result)) has_failed = printf("REFUSED: %s\n", errors ? (char *)ID3D10Blob_GetBufferPointer(errors) : "");
        fflush(stdout);
    }
    return has_failed != 0;
}
