#include "gpu_page.hpp"

#include <QCheckBox>
#include <QLabel>
#include <QPushButton>
#include <QVBoxLayout>

// Drivers choose their own names and messages, so those are never taken as markup.
static QLabel *plain_label(const QString &name) {
    auto label = new QLabel;
    label->setObjectName(name);
    label->setTextFormat(Qt::PlainText);
    label->setWordWrap(true);
    return label;
}

// An application in other languages would look up each of `message_phrases` and `remedy_phrases` by its key.
static QString explained(const gpuhost_error &error) { return QString("%1. %2").arg(error.message, error.remedy); }

GpuPage::GpuPage(const gpuhost::Host &shown_host)
    : host(shown_host), acceleration(new QCheckBox("Use GPU acceleration")), devices(new QVBoxLayout), problems(plain_label("problems")) {
    auto rescan = new QPushButton("Check again");
    auto layout = new QVBoxLayout(this);
    layout->addWidget(acceleration);
    layout->addLayout(devices);
    layout->addWidget(problems);
    layout->addStretch();
    layout->addWidget(rescan, 0, Qt::AlignLeft);
    devices->setContentsMargins(20, 6, 0, 6);
    connect(acceleration, &QCheckBox::clicked, this, [this](bool on) { choose([&] { host.set_acceleration(on); }); });
    connect(rescan, &QPushButton::clicked, this, [this] { host.start_rescan(); });
}

void GpuPage::show_state(const gpuhost_state &state) {
    acceleration->setChecked(state.is_accelerated);
    for (auto device : gpuhost::each(state.devices)) {
        if (std::string_view(device->kind) == "software") continue;
        Row &row = row_of(device->id);
        row.is_enabled->setText(QString(device->name).replace("&", "&&"));
        row.is_enabled->setChecked(device->is_enabled);
        if (device->reason) {
            row.note->setText(explained(*device->reason));
        } else if (device->is_selected) {
            row.note->setText("In use");
        } else {
            row.note->setText(device->is_enabled ? "Ready" : "Switched off");
        }
    }
    QStringList lines;
    if (state.is_detecting) lines << "Checking the drivers...";
    for (auto problem : gpuhost::each(state.problems)) lines << explained(*problem->error);
    problems->setText(lines.join("\n\n"));
}

GpuPage::Row &GpuPage::row_of(const std::string &id) {
    Row &row = rows[id];
    if (row.is_enabled) return row;
    row = {new QCheckBox, plain_label("note")};
    row.is_enabled->setObjectName("device");
    row.note->setIndent(22);
    devices->addWidget(row.is_enabled);
    devices->addWidget(row.note);
    connect(row.is_enabled, &QCheckBox::clicked, this, [this, id](bool on) { choose([&] { host.set_device_enabled(id.c_str(), on); }); });
    return row;
}

void GpuPage::choose(const std::function<void()> &choice) {
    try {
        choice();
    } catch (const gpuhost::Error &error) {
        const gpuhost::State state = host.state(false);
        show_state(*state.get());
        problems->setText(QString("%1. %2").arg(error.what(), error.remedy.c_str()));
    }
}
