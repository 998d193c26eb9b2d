// Continues a prompt with GPT-2: generate COUNT TOKEN...

#include <cstdlib>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "gpt2.h"

template <typename T>
using Owned = std::unique_ptr<T, decltype(&gpt2_free)>;

static void check(gpt2_error *outcome) {
    if (Owned<gpt2_error> error{outcome, gpt2_free})
        throw std::runtime_error(std::string(error->type) + ": " + error->message);
}

class Generator {
  public:
    Generator() { check(gpt2_open(nullptr, &model_)); }
    Generator(const Generator &) = delete;
    Generator &operator=(const Generator &) = delete;
    ~Generator() { gpt2_close(model_); }

    std::vector<int64_t> operator()(const std::vector<int64_t> &prompt, int64_t count) {
        gpt2_int64_1d given{prompt.data(), {static_cast<int64_t>(prompt.size())}, nullptr};
        gpt2_int64_list *result;
        check(gpt2_forward(model_, given, count, &result));
        Owned<gpt2_int64_list> tokens{result, gpt2_free};
        return {tokens->items, tokens->items + tokens->length};
    }

  private:
    gpt2_model *model_;
};

int main(int argc, char **argv) try {
    if (argc < 3) throw std::invalid_argument("usage: generate COUNT TOKEN...");
    std::vector<int64_t> prompt;
    for (int i = 2; i < argc; i++) prompt.push_back(std::stoll(argv[i]));
    for (int64_t token : Generator()(prompt, std::stoll(argv[1]))) std::cout << token << '\n';
    return EXIT_SUCCESS;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
}
