// Reads the listing of one kernel, as `nvdisasm -hex` prints it.
#include "program.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>

namespace sass {
namespace {

using std::string;
using Labels = std::map<string, int>;

std::vector<string> split(const string &text, const char *separators) {
    std::vector<string> parts;
    for (size_t end = 0, start = 0; (start = text.find_first_not_of(separators, end)) != text.npos;)
        parts.push_back(text.substr(start, (end = text.find_first_of(separators, start)) - start));
    return parts;
}

bool take_prefix(string &text, const string &prefix) {
    if (text.rfind(prefix, 0) != 0) return false;
    text.erase(0, prefix.size());
    return true;
}

bool take(string &text, const string &part) {
    const size_t place = text.find(part);
    if (place != text.npos) text.erase(place, part.size());
    return place != text.npos;
}

int64_t whole_number(const string &text) {
    size_t used = 0;
    const auto number = (int64_t)std::stoull(text, &used, 0);
    if (used != text.size()) throw Fault{"unknown operand"};
    return number;
}

int register_number(string name) {
    if (take_prefix(name, "UR"))
        return name == "Z" ? UNIFORM_ZERO : FIRST_UNIFORM + (int)whole_number(name);
    if (!take_prefix(name, "R")) throw Fault{"unknown operand"};
    return name == "Z" ? ZERO : (int)whole_number(name);
}

// The sum in the last pair of brackets.
void read_place(const string &text, Operand &operand) {
    for (string term : split(text.substr(text.rfind('[')), "[+]")) {
        const bool is_wide = take(term, ".64");
        if (term[0] == 'U') {
            operand.uniform = register_number(term);
        } else if (term[0] == 'R') {
            operand.is_wide = is_wide;
            operand.is_narrow = take(term, ".U32");
            for (int scale : {4, 8, 16})
                if (take(term, ".X" + std::to_string(scale))) operand.scale = scale;
            operand.index = register_number(term);
        } else {
            operand.integer += whole_number(term);
        }
    }
}

Operand read_number(const string &text) {
    Operand operand;
    if (text.find("0x") != text.npos) {
        operand.integer = whole_number(text);
        operand.real = __builtin_bit_cast(float, (uint32_t)operand.integer);
    } else {
        operand.real = text.find("NAN") == text.npos ? std::stod(text)
                                                     : std::copysign(NAN, text[0] == '-' ? -1 : 1);
    }
    return operand;
}

Operand read_operand(string text, const Labels &labels) {
    static const std::map<string, Special> specials = {
        {"SR_TID.X", Special::thread},
        {"SR_CTAID.X", Special::block},
        {"SR_CgaCtaId", Special::block_in_cluster},
        {"SR_LANEID", Special::lane},
        {"SR_LTMASK", Special::lower_lanes},
        {"SR_SWINHI", Special::shared_window},
        {"SR_CTAID.Y", Special::zero},
        {"SR_CTAID.Z", Special::zero},
        {"SRZ", Special::zero},
    };
    Operand operand;
    if (take_prefix(text, "`(")) {
        operand.integer = labels.at(text.substr(0, text.size() - 1));
        return operand;
    }
    if (text == "PR") return operand; // all predicates, which the opcode says too
    if (text[0] == 'S') return {Operand::SPECIAL, (int)specials.at(text)};
    if (text[0] == 'B') return {Operand::CONVERGENCE, (int)whole_number(text.substr(1))};
    if (text.find_first_of("RP[") == text.npos) return read_number(text);

    take(text, ".reuse");
    take(text, ".H0_H0");
    operand.upper_half = take(text, ".H1_H1");
    operand.negated = take_prefix(text, "-");
    operand.inverted = take_prefix(text, "~") || take_prefix(text, "!");
    operand.absolute = take(text, "|") && take(text, "|");
    if (take_prefix(text, "c[")) {
        operand.kind = Operand::CONSTANT;
        operand.bank = (int)whole_number(text.substr(0, text.find(']')));
        read_place(text, operand);
    } else if (text.back() == ']') {
        operand.kind = Operand::ADDRESS;
        read_place(text, operand);
    } else if (text.find('P') != text.npos) {
        operand.kind = Operand::PREDICATE;
        operand.index = take_prefix(text, "U") ? FIRST_UNIFORM_PREDICATE : 0;
        operand.index += text == "PT" ? TRUE : (int)whole_number(text.substr(1));
    } else {
        operand.kind = Operand::REGISTER;
        operand.index = register_number(text);
    }
    return operand;
}

Modifier modifier_named(const string &name) {
#define AS_ENTRY(word) {#word, DOT_##word},
    static const std::map<string, Modifier> modifiers = {MODIFIERS(AS_ENTRY)};
    return modifiers.at(name);
}

void read_opcode(const string &word, Instruction &instruction) {
    static const auto known = [] {
        std::map<string, std::pair<const Opcode *, std::vector<string>>> all;
        for (const Opcodes *table :
             {&INTEGER_OPCODES, &FLOAT_OPCODES, &MEMORY_OPCODES, &CONTROL_OPCODES})
            for (const Opcode &opcode : *table)
                for (const string &name : split(opcode.names, " "))
                    all[name] = {&opcode, split(opcode.modifiers, " ")};
        return all;
    }();
    const std::vector<string> parts = split(word, ".");
    const auto &[opcode, modifiers] = known.at(parts[0]);
    instruction.opcode = opcode;
    instruction.pipe = word[0] == 'U' ? NO_PIPE : opcode->pipe;
    for (size_t i = parts.size() - 1; i > 0; i--) {
        if (std::find(modifiers.begin(), modifiers.end(), parts[i]) == modifiers.end())
            throw Fault{"unknown modifier"};
        instruction.modifiers.set(instruction.first_modifier = modifier_named(parts[i]));
    }
}

Instruction read_instruction(const string &text, const Labels &labels) {
    Instruction instruction = {};
    instruction.text = text;
    std::vector<string> words = split(text.substr(0, text.find("(*")), " ,");
    instruction.guard = {Operand::PREDICATE, TRUE};
    auto word = words.begin();
    if (take_prefix(*word, "@")) instruction.guard = read_operand(*word++, labels);
    read_opcode(*word++, instruction);
    for (; word != words.end(); ++word) {
        Operand operand = read_operand(*word, labels);
        // Some listings leave the width of an address to the opcode.
        if (operand.kind == Operand::ADDRESS && !operand.is_narrow)
            operand.is_wide |= instruction.modifiers[DOT_E];
        instruction.operands.push_back(operand);
    }
    return instruction;
}

// Bits 105 to 121 of the instruction (Jia, Maggioni, Staiger and Scarpazza, 2018).
void read_schedule(uint64_t upper_word, Instruction &instruction) {
    const auto bits = (int)(upper_word >> (105 - 64));
    instruction.stall = std::max(1, bits & 15);
    instruction.result_scoreboard = bits >> 5 & 7;
    instruction.source_scoreboard = bits >> 8 & 7;
    instruction.awaited_scoreboards = bits >> 11 & 63;
}

} // namespace

std::vector<Instruction> decode(const string &listing) {
    Labels labels;
    std::vector<string> texts;
    std::vector<uint64_t> upper_words;
    std::istringstream lines(listing);
    for (string line; std::getline(lines >> std::ws, line);) {
        if (line.back() == ':') {
            labels[line.substr(0, line.size() - 1)] = (int)texts.size();
        } else if (take_prefix(line, "/* 0x")) {
            upper_words.push_back(std::stoull(line, nullptr, 16));
        } else if (take_prefix(line, "/*")) {
            const size_t start = line.find_first_not_of(' ', line.find('/') + 1);
            texts.push_back(line.substr(start, line.find(';') - start));
        }
    }
    std::vector<Instruction> code;
    string unknown;
    for (size_t place = 0; place < texts.size(); place++) {
        try {
            code.push_back(read_instruction(texts[place], labels));
            read_schedule(upper_words.at(place), code.back());
        } catch (const std::exception &) {
            if (unknown.size() < 600) unknown += "\n    " + texts[place];
        }
    }
    if (!unknown.empty()) throw Fault{"unknown instructions:" + unknown};
    return code;
}

} // namespace sass
