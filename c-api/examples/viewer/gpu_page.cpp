#include "gpu_page.hpp"

#include <QCheckBox>
#include <QLabel>
#include <QPushButton>
#include <QVBoxLayout>

// Makes a label that never treats its text as markup, since drivers choose their own names and
// messages.
static QLabel *plain_label(const QString &name) {
    auto label = new QLabel;
    label->setObjectName(name);
    label->setTextFormat(Qt::PlainText);
    label->setWordWrap(true);
    return label;
}

// An error and its remedy, in English. A translated application would look up each of
// `message_phrases` and `remedy_phrases` by its key.
static QString explain(const gpuhost_error &error) {
    return QString("%1. %2").arg(error.message, error.remedy);
}

// The text under a device's switch.
static QString note_for(const gpuhost_device &device) {
    if (device.reason) {
        return explain(*device.reason);
    }
    if (device.is_selected) {
        return "In use";
    }
    return device.is_enabled ? "Ready" : "Switched off";
}

GpuPage::GpuPage(const gpuhost::Host &shown_host)
    : host(shown_host),
      acceleration(new QCheckBox("Use GPU acceleration")),
      devices(new QVBoxLayout),
      problems(plain_label("problems")) {
    auto rescan = new QPushButton("Check again");
    auto layout = new QVBoxLayout(this);
    layout->addWidget(acceleration);
    layout->addLayout(devices);
    layout->addWidget(problems);
    layout->addStretch();
    layout->addWidget(rescan, 0, Qt::AlignLeft);
    devices->setContentsMargins(20, 6, 0, 6);

    connect(acceleration, &QCheckBox::clicked, this,
            [this](bool on) { apply_choice([&] { host.set_acceleration(on); }); });
    connect(rescan, &QPushButton::clicked, this, [this] { host.start_rescan(); });
}

void GpuPage::show_state(const gpuhost_state &state) {
    acceleration->setChecked(state.is_accelerated);

    for (auto device : gpuhost::each(state.devices)) {
        if (std::string_view(device->kind) == "software") {
            continue;
        }
        Row &row = row_of(device->id);
        // Qt would take a single `&` to mark a keyboard shortcut.
        row.check_box->setText(QString(device->name).replace("&", "&&"));
        row.check_box->setChecked(device->is_enabled);
        row.note->setText(note_for(*device));
    }

    QStringList lines;
    if (state.is_detecting) {
        lines << "Checking the drivers...";
    }
    for (auto problem : gpuhost::each(state.problems)) {
        lines << explain(*problem->error);
    }
    problems->setText(lines.join("\n\n"));
}

GpuPage::Row &GpuPage::row_of(const std::string &id) {
    Row &row = rows[id];
    const bool exists = row.check_box != nullptr;
    if (exists) {
        return row;
    }

    row.check_box = new QCheckBox;
    row.check_box->setObjectName("device");
    row.note = plain_label("note");
    row.note->setIndent(22);
    devices->addWidget(row.check_box);
    devices->addWidget(row.note);

    auto set_enabled = [this, id](bool on) {
        apply_choice([&] { host.set_device_enabled(id.c_str(), on); });
    };
    connect(row.check_box, &QCheckBox::clicked, this, set_enabled);
    return row;
}

void GpuPage::apply_choice(const std::function<void()> &choice) {
    try {
        choice();
    } catch (const gpuhost::Error &error) {
        // The click has already moved the switch, so put it back.
        const gpuhost::State state = host.state(/*waits=*/false);
        show_state(*state.get());
        problems->setText(QString("%1. %2").arg(error.what(), error.remedy.c_str()));
    }
}
