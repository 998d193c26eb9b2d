// A stand-in for NVRTC, which builds kernels for the host with g++ and keeps what it has built.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {
enum { OK = 0, INVALID_OPTION = 5, COMPILATION = 6 };
struct Program { std::string source, log, library; };

std::string read_all(FILE* file) {
  std::string text;
  char piece[1 << 16];
  while (size_t count = fread(piece, 1, sizeof piece, file)) text.append(piece, count);
  return text;
}

// A line for each `__global__ void [__launch_bounds__(N)] name(`.
std::string kernel_table(const std::string& source) {
  std::string table;
  for (size_t at = 0; (at = source.find("__global__", at)) != source.npos; at++) {
    size_t open = source.find('(', at);
    int most_threads = 1024;
    if (source.substr(at, open - at).find("__launch_bounds__") != source.npos)
      most_threads = atoi(&source[open + 1]), open = source.find('(', open + 1);
    size_t name = source.find_last_of(" \n", open) + 1;
    table += "\nKERNEL(" + source.substr(name, open - name) + ", " + std::to_string(most_threads) + ")";
  }
  return table;
}

bool build(const std::string& text, const std::string& level, const std::string& path, std::string& log) {
  std::string code = FOLDER "/source-XXXXXX";
  FILE* file = fdopen(mkstemp(code.data()), "w");
  fwrite(text.data(), 1, text.size(), file), fclose(file);
  std::string command =
      "LD_PRELOAD= g++ -x c++ -std=c++17 -shared -fPIC -pipe -w -s -nostdlib -fvisibility=hidden -fno-exceptions "
      "-fno-asynchronous-unwind-tables -fwrapv -fno-strict-aliasing -ffp-contract=off -fsanitize=alignment "
      "-fsanitize-undefined-trap-on-error -include '" FOLDER "/device.h' " + level + " '" + code + "' -x none "
      "-Wl,--no-as-needed '" FOLDER "/libcuda.so.1' -lgcc -o '" + code + ".so' 2>&1";
  FILE* compiler = popen(command.c_str(), "r");
  log = read_all(compiler);
  bool is_built = !pclose(compiler) && !rename((code + ".so").c_str(), path.c_str());
  unlink(code.c_str());
  return is_built;
}
}  // namespace

extern "C" {
int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, OK; }
int nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
  return *program = new Program{source}, OK;
}
int nvrtcDestroyProgram(Program** program) { return delete *program, OK; }

int nvrtcCompileProgram(Program* program, int count, const char** options) {
  for (int i = 0; i < count; i++) {
    int number;
    if (sscanf(options[i], "--gpu-architecture=sm_%d", &number) && (number < 75 || number > 121))
      return program->log = "invalid value for --gpu-architecture (-arch)", INVALID_OPTION;
  }
  std::string level = getenv("MOCK_GPU_OPT") ? "-O" + std::to_string(atoi(getenv("MOCK_GPU_OPT"))) : "-O0";
  std::string text = "#line 1 \"kernels.cu\"\n" + program->source + kernel_table(program->source);
  std::string path = FOLDER "/kernels-" + std::to_string(std::hash<std::string>()(text)) + level + ".so";
  if (access(path.c_str(), R_OK) && !build(text, level, path, program->log)) return COMPILATION;
  FILE* file = fopen(path.c_str(), "rb");
  program->library = read_all(file), fclose(file);
  return OK;
}

int nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, OK; }
int nvrtcGetProgramLog(Program* program, char* log) { return strcpy(log, program->log.c_str()), OK; }
int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->library.size(), OK; }
int nvrtcGetCUBIN(Program* program, char* cubin) { return program->library.copy(cubin, program->library.size()), OK; }
}
