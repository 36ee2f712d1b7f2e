// Links an exported model's objects into libNAME.so and libNAME.a. The package runs it, so that the
// machine needs no linker, and sessions do not carry one.
//
// usage: clusterjit-link NAME CORE_FOLDER OUTPUT_FOLDER OBJECT...

#include <cstdlib>
#include <string>
#include <vector>

#include "lld/Common/Driver.h"
#include "llvm/ObjCopy/ConfigManager.h"
#include "llvm/ObjCopy/ObjCopy.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/StringSaver.h"

LLD_HAS_DRIVER(elf)

namespace {

constexpr llvm::StringLiteral kPlaceholder = "exported_";  // As in runtime/standalone/api.h.

const llvm::ExitOnError kExitOnError("clusterjit-link: ");

void Link(const std::vector<std::string>& arguments) {
  std::vector<const char*> words = {"ld.lld", "--threads=1"};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  const lld::Result result =
      lld::lldMain(words, llvm::outs(), llvm::errs(), {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0) std::exit(result.retCode);
}

// Only the interface stays global, so that two models can be linked into one program.
void Rename(const std::string& from, const std::string& to, const std::string& name) {
  namespace objcopy = llvm::objcopy;
  auto owner = kExitOnError(llvm::object::ObjectFile::createObjectFile(from));
  llvm::BumpPtrAllocator allocator;
  llvm::StringSaver saver(allocator);
  objcopy::ConfigManager config;
  for (const llvm::object::SymbolRef& symbol : owner.getBinary()->symbols()) {
    const llvm::StringRef old = kExitOnError(symbol.getName());
    if (!old.starts_with(kPlaceholder)) continue;
    config.Common.SymbolsToRename[old] = saver.save(name + "_" + old.substr(kPlaceholder.size()));
    kExitOnError(config.Common.SymbolsToKeepGlobal.addMatcher(objcopy::NameOrPattern::create(
        old, objcopy::MatchStyle::Literal, [](llvm::Error error) { return error; })));
  }
  kExitOnError(llvm::writeToOutput(to, [&](llvm::raw_ostream& out) {
    return objcopy::executeObjcopyOnBinary(config, *owner.getBinary(), out);
  }));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 5) {
    llvm::errs() << "usage: clusterjit-link NAME CORE_FOLDER OUTPUT_FOLDER OBJECT...\n";
    return 2;
  }
  const std::string name = argv[1], core = argv[2], folder = argv[3];
  const std::string joined = folder + "/joined.partial", object = folder + "/" + name + ".o";
  // Inline functions stay in the object, where another model's copies cannot replace them.
  std::vector<std::string> arguments = {"-r", "--force-group-allocation", "-o", joined,
                                        core + "/core.o"};
  arguments.insert(arguments.end(), argv + 4, argv + argc);
  Link(arguments);
  Rename(joined, object, name);

  const std::string library = "lib" + name;
  Link({"-shared", "-soname", library + ".so", "-o", folder + "/" + library + ".so", "-z", "defs",
        "-z", "now", "--eh-frame-hdr", "--build-id", object, "--as-needed", core + "/libc.so",
        core + "/libm.so", core + "/libpthread.so"});
  llvm::NewArchiveMember member =
      kExitOnError(llvm::NewArchiveMember::getFile(object, /*Deterministic=*/true));
  member.MemberName = llvm::StringRef(object).substr(folder.size() + 1);
  kExitOnError(llvm::writeArchive(folder + "/" + library + ".a", member,
                                  llvm::SymtabWritingMode::NormalSymtab,
                                  llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                  /*Thin=*/false));
  for (const std::string& path : {joined, object})
    kExitOnError(llvm::errorCodeToError(llvm::sys::fs::remove(path)));
  return 0;
}
