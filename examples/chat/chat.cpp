// Answers each line of its input as the words come: chat [SEED]

#include <cstdlib>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "smol.h"

using Tokens = std::vector<int64_t>;
template <typename T>
using Owned = std::unique_ptr<T, decltype(&smol_free)>;

static const char SYSTEM[] = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";
static const int64_t START = 1, END = 2;  // of a turn

static void check(smol_error *outcome) {
    if (Owned<smol_error> error{outcome, smol_free})
        throw std::runtime_error(std::string(error->type) + ": " + error->message);
}

class Chat {
  public:
    Chat() {
        smol_model *opened;
        check(smol_open(nullptr, &opened));
        model_.reset(opened);
        open_turn("system", SYSTEM);
        close_turn();
    }

    void seed(int64_t number) { check(smol_seed(model_.get(), number)); }

    void answer(const std::string &question) {
        open_turn("user", question);
        close_turn();
        open_turn("assistant", "");

        smol_int64_list prompt{static_cast<int64_t>(history_.size()), history_.data()};
        smol_reply_stream *opened;
        check(smol_reply(model_.get(), prompt, 0.7, 50, 0.9, 200, {1, &END}, &opened));
        auto close = [](smol_reply_stream *it) { smol_free(smol_reply_close(it)); };
        std::unique_ptr<smol_reply_stream, decltype(close)> stream{opened, close};
        while (true) {
            bool has_token;
            int64_t token;
            check(smol_reply_next(stream.get(), &has_token, &token));
            if (!has_token || token == END) break;
            history_.push_back(token);
            std::cout << spelling(token) << std::flush;
        }
        close_turn();
        std::cout << std::endl;
    }

  private:
    void open_turn(const std::string &role, const std::string &text) {
        history_.push_back(START);
        add(role + "\n" + text);
    }

    void close_turn() {
        history_.push_back(END);
        add("\n");
    }

    void add(const std::string &text) {
        smol_int64_list *result;
        check(smol_encode(model_.get(), text.c_str(), &result));
        Owned<smol_int64_list> tokens{result, smol_free};
        history_.insert(history_.end(), tokens->items, tokens->items + tokens->length);
    }

    std::string spelling(int64_t token) {
        smol_uint8_1d *result;
        check(smol_spell(model_.get(), token, &result));
        Owned<smol_uint8_1d> bytes{result, smol_free};
        return {bytes->data, bytes->data + bytes->shape[0]};
    }

    std::unique_ptr<smol_model, decltype(&smol_close)> model_{nullptr, smol_close};
    Tokens history_;
};

int main(int argc, char **argv) try {
    Chat chat;
    if (argc > 1) chat.seed(std::stoll(argv[1]));
    for (std::string line; std::getline(std::cin, line);) chat.answer(line);
    return EXIT_SUCCESS;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
}
